"""The S3 server misbehaves, or goes away, in the middle of a run."""

import contextlib
import json
import random

import pytest

from tests.support.paid import PREFIX, RUN, PaidProject
from tests.support.proxy import CUT_REPLY, DROP, HANG, LOSE_REPLY, s3_error
from tests.support.sandbox import wait_until

# An outage that is not retried, and so is quick to test.
REFUSED = s3_error(403, "AllAccessDisabled")


@pytest.fixture
def project(tmp_path, bucket, proxy):
    with contextlib.closing(PaidProject(tmp_path / "project", bucket=bucket)) as made:
        made.env |= bucket.through(proxy).env
        yield made


def run_into_an_outage(project, proxy, *args, fault=REFUSED):
    process = project.start_held(8, *args)
    wait_until(lambda: len(project.runs()) == 8)
    proxy.fault = lambda request: fault
    project.release()
    finished = project.finish(process).expect()
    proxy.fault = proxy.answer
    assert len(project.runs()) == 8
    return finished


@pytest.mark.parametrize(
    ("fault", "args"), [(DROP, ()), (REFUSED, ("-n", "2"))], ids=["one process", "xdist"]
)
def test_the_run_goes_on_and_upload_delivers_it(project, proxy, fault, args):
    said = run_into_an_outage(project, proxy, *args, fault=fault).out
    assert "16 run records wait in the local spool" in said
    assert "cefeval upload" in said
    # The closing summary still counts every run.
    assert "18 of 24" in said
    project.cefeval("upload").expect()
    project.assert_whole()
    project.assert_each_called_once()


def test_remote_workers_say_where_their_records_wait(project, proxy, tmp_path):
    worker = PaidProject(tmp_path / "worker", bucket=project.bucket.through(proxy))
    finished = run_into_an_outage(project, proxy, "--dist=load", f"--tx=popen//chdir={worker.root}")
    assert "spool" in finished.out
    assert str(worker.root / ".cefeval") in finished.out
    worker.cefeval("upload").expect()
    project.assert_whole()
    project.assert_each_called_once()


def test_an_upload_to_the_wrong_store_names_the_right_one(project, proxy):
    run_into_an_outage(project, proxy)
    assert project.bucket.location in project.cefeval("upload", "--store", ".cefeval").text


def test_a_resume_delivers_the_spool_and_calls_nothing(project, proxy):
    run_into_an_outage(project, proxy)
    project.pytest(*RUN).expect()
    project.assert_whole()
    project.assert_each_called_once()


def test_a_late_upload_keeps_both_what_another_machine_did_and_its_own(project, proxy, tmp_path):
    run_into_an_outage(project, proxy)
    other = PaidProject(tmp_path / "other", bucket=project.bucket)
    other.pytest(*RUN).expect()
    theirs = other.runs()
    project.cefeval("upload").expect()
    project.assert_whole()
    assert project.runs() == theirs
    kept = [json.loads(data) for data in project.stored(f"{PREFIX}superseded/*").values()]
    assert [record["attempt"] for record in kept] == [1] * 16


def test_a_read_only_bucket_is_refused_before_any_call(project, proxy):
    proxy.fault = lambda request: REFUSED if request.method == "PUT" else None
    finished = project.pytest(*RUN).expect(4)
    assert "cannot write in s3://" in finished.text
    assert "most recent call last" not in finished.text
    assert not project.calls()


@pytest.mark.parametrize(("seed", "args"), [(1, ()), (2, ("-n", "2"))])
def test_timeouts_409s_500s_and_lost_replies_change_nothing(project, proxy, seed, args):
    errors = [
        s3_error(500, "InternalError"),
        s3_error(503, "SlowDown"),
        DROP,
        LOSE_REPLY,
        CUT_REPLY,
    ]
    conflict = s3_error(409, "ConditionalRequestConflict")
    attempts, spoilt = {}, []

    def fault(request):
        # Seeded by request, so that the order of threads does not matter.
        asked = (request.method, request.target.replace(project.bucket.name, ""))
        attempts[asked] = attempt = attempts.get(asked, 0) + 1
        chance = random.Random(f"{seed} {asked} {attempt}")
        if asked == ("PUT", f"//{PREFIX}runs/c003.1.json") and attempt == 1 and not args:
            spoilt.append(HANG)
        elif attempt % 3 and chance.random() < 0.3:
            spoilt.append(chance.choice(errors + [conflict] * (request.method == "PUT")))
        else:
            return None
        return spoilt[-1]

    proxy.fault = fault
    finished = project.pytest(*RUN, *args).expect()
    assert set(spoilt) >= {*errors, conflict}
    assert args or HANG in spoilt
    assert "spool" not in finished.out
    project.assert_whole()
    project.assert_each_called_once()
    assert list(project.stored(f"{PREFIX}attempts/*")) == [f"{PREFIX}attempts/a1.json"]
    assert not project.stored(f"{PREFIX}superseded/*")
