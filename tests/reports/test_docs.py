"""The code that the page on comparing shows, run on the example project."""

import re

from tests.support.tools import REPO


def test_comparing_from_python(sandbox):
    example = sandbox.copy_example("tests")
    (code,) = re.findall(r"```python\n(.*?)```", (REPO / "docs/comparing.md").read_text(), re.S)
    example.write("script.py", code)
    printed = example.finish(example.start("script", env={"PYTHONPATH": "."})).expect().out
    assert printed.startswith("better [")
