"""Validation against the schema of Jenkins's xunit plugin."""

import functools
from xml.etree import ElementTree

from tests.support.tools import TOOLS, missing


@functools.cache
def _schema():
    import xmlschema

    path = TOOLS / "junit" / "junit-10.xsd"
    return xmlschema.XMLSchema(path) if path.exists() else missing("the JUnit schema")


def valid_junit(data):
    """The root element; raises if the file is not valid."""
    root = ElementTree.fromstring(data)
    _schema().validate(root)
    return root
