import tempfile

import pytest

from tests.support.suites import Bench


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test has a HOME and a temporary folder of its own, side by side."""
    for name, folder in (("HOME", "home"), ("TMPDIR", "tmp")):
        (tmp_path / folder).mkdir()
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "tmp"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "bench")
