"""The short form of the kill -9 harness; benchmarks/faults.py is the long one."""

import pytest

from tests.support.kills import trial, undisturbed_summary


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return undisturbed_summary(tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize(
    ("phase", "store", "xdist", "seed"),
    [
        ("run", "folder", False, 28),
        ("run", "s3", True, 31),
        ("score", "folder", False, 1),
        ("score", "s3", True, 2),
        ("cut", "folder", True, 5),
        ("cut", "s3", False, 6),
        ("summary", "folder", True, 9),
        ("summary", "s3", False, 10),
        ("push", "folder", False, 12),
        ("push", "s3", False, 13),
    ],
)
def test_a_resume_after_a_kill(tmp_path, request, undisturbed, phase, store, xdist, seed):
    bucket = request.getfixturevalue("bucket") if store == "s3" else None
    outcome = trial(tmp_path, seed, phase, bucket, xdist, undisturbed)
    assert outcome.killed
    # These seeds die with records saved, which the resume must not pay for again.
    assert outcome.records_at_death or phase in ("cut", "push")
