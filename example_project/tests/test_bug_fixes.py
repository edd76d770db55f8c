"""An assertion on each cell of a suite. Run it with `pytest --cef-suite bug-fix`."""

import pytest


@pytest.mark.cef_suite("bug-fix")
def test_the_fix_is_one_commit(cef_run):
    assert len(cef_run.output["commits"]) == 1
