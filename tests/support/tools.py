"""Programs that some tests need: skipped visibly where absent, but never in CI."""

import os
import shutil
from pathlib import Path

import pytest

REPO = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("CEFEVAL_TEST_TOOLS", REPO / ".tools"))


def missing(what):
    if os.environ.get("CEFEVAL_TEST_REQUIRE_TOOLS"):
        pytest.fail(f"{what} is not installed, and CI may not skip this test")
    pytest.skip(f"{what} is not installed; .ci/run installs it")


def program(name, folder=None):
    """`name` from `.tools/<folder>`, or from PATH if no folder is given."""
    return shutil.which(name, path=folder and str(TOOLS / folder)) or missing(name)
