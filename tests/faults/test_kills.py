"""The short form of the kill -9 harness; benchmarks/faults.py is the long one."""

import pytest

from tests.support.kills import SETUPS, trial, undisturbed_summary


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return undisturbed_summary(tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize(
    ("phase", "store", "xdist"),
    [
        ("run", "folder", False),
        ("run", "s3", True),
        ("cut", "folder", True),
        ("cut", "s3", False),
        ("summary", "folder", True),
        ("summary", "s3", False),
        ("push", "folder", False),
        ("push", "s3", False),
    ],
)
def test_a_resume_after_a_kill(tmp_path, request, undisturbed, phase, store, xdist):
    bucket = request.getfixturevalue("bucket") if store == "s3" else None
    seed = SETUPS.index((phase, store, xdist))
    assert trial(tmp_path, seed, phase, bucket, xdist, undisturbed).killed
