"""Several processes on one experiment. With S3, their working folders share nothing."""

import contextlib
import json

import pytest

from tests.support.gateway import FACTS, Gateway, keystore_env
from tests.support.paid import CONCURRENCY, PREFIX, RUN, PaidProject
from tests.support.sandbox import Sandbox, wait_until


@pytest.fixture
def machine(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda name, **options: cleanup.enter_context(
            contextlib.closing(PaidProject(tmp_path / name, **options))
        )


def test_remote_workers_make_one_experiment(machine, bucket):
    controller, *workers = (machine(name, bucket=bucket) for name in ("controller", "w1", "w2"))
    specs = [f"--tx=popen//chdir={worker.root}" for worker in workers]
    controller.pytest(*RUN, "--dist=load", *specs).expect()
    controller.assert_whole()
    controller.assert_each_called_once()
    assert {folder for _, _, folder in controller.call_log()} == {str(w.root) for w in workers}


def test_shards_that_start_together_make_one_experiment(machine, bucket):
    shards = [machine(f"shard{number}", bucket=bucket) for number in (1, 2, 3)]
    started = [shard.start_held(0, f"--cef-shard={n}/3") for n, shard in enumerate(shards, 1)]
    # They end together too.
    wait_until(lambda: len(shards[0].calls()) == 3 * CONCURRENCY)
    shards[0].release()
    for shard, process in zip(shards, started, strict=True):
        shard.finish(process).expect()
    shards[0].assert_whole()
    shards[0].assert_each_called_once()
    assert len(bucket.keys("*/versions/*")) == 1


def test_a_suite_shards_by_provider(tmp_path, bucket):
    shards, started = [Sandbox(tmp_path / f"shard{number}") for number in (1, 2)], []
    for number, shard in enumerate(shards, 1):
        shard.copy_example()
        args = ("--cef-suite=smoke", "--cef-experiment=ci", f"--cef-shard={number}/2", "-v")
        started.append(shard.start("pytest", *args, env=bucket.env))
    said = [Sandbox.finish(process).expect().out for process in started]
    items = ["".join(line for line in out.splitlines() if "smoke.toml::" in line) for out in said]
    ran = [[name for name in ("scripted-a", "scripted-b") if name in each] for each in items]
    assert ran == [["scripted-a"], ["scripted-b"]]
    (meta,) = bucket.metas()
    assert (meta["status"], meta["summary"]["runs"]) == ("completed", 18)
    assert len(bucket.read("tasks/git-commit/experiments/ci/results.jsonl").splitlines()) == 18
    assert not bucket.keys("*/superseded/*")


def test_whichever_shard_is_last_completes_it(machine, bucket):
    first, second = machine("first", bucket=bucket), machine("second", bucket=bucket)
    second.pytest(*RUN, "--cef-shard=2/2").expect()
    assert second.meta()["status"] == "partial"
    first.pytest(*RUN, "--cef-shard=1/2").expect()
    first.assert_whole()
    first.assert_each_called_once()


@pytest.mark.parametrize("store", ["folder", "s3", "s3 on two machines"])
def test_two_resumes_at_once(machine, request, store):
    bucket = None if store == "folder" else request.getfixturevalue("bucket")
    one = machine("one", bucket=bucket)
    two = machine("two", bucket=bucket) if "two" in store else one
    one.pytest(*RUN, "-k", "c00").expect()
    before = one.runs()
    started = [project.start_held(0) for project in (one, two)]
    wait_until(lambda: len(one.stored(f"{PREFIX}attempts/*")) == 3)
    one.release()
    for process in started:
        one.finish(process).expect()
    one.assert_whole()
    assert before.items() <= one.runs().items()
    assert {one.calls()[name] for name in before} == {1}
    if two is one:
        one.assert_each_called_once()
    # Machines share no lock, so both may call a run. Every call still has a record of its own.
    records = [*one.runs().values(), *one.stored(f"{PREFIX}superseded/*").values()]
    contexts = sorted(json.loads(record)["context"] for record in records)
    assert contexts == sorted({context for _, context, _ in one.call_log()})
    assert len(contexts) == one.calls().total()


def test_one_mint_serves_all_workers_and_no_secret_is_kept(machine, bucket):
    project = machine("project", bucket=bucket)
    with Gateway(bucket) as gateway:
        project.env = {k: v for k, v in project.env.items() if k not in bucket.env}
        project.env |= gateway.env | keystore_env("sr25519")
        assert project.env["CEF_EVAL_CREDENTIAL_CACHE"] == "off"
        loud = ("-vv", "--showlocals", "--log-level=DEBUG", "--junitxml=junit.xml", "--debug")
        finished = project.pytest(*RUN, "-n", "2", *loud).expect()
    project.assert_whole()
    (mint,) = gateway.mints
    files = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    written = b"".join([finished.text.encode(), *project.stored().values(), *files])
    assert mint["secret"].encode() not in written
    assert FACTS["password"].encode() not in written


def test_a_bucket_of_another_tool_keeps_its_keys_and_one_bad_record_hides_nothing(machine, bucket):
    project = machine("project", bucket=bucket)
    project.pytest(*RUN, "-k", "c00").expect()
    theirs = {"notes/readme.txt": b"hello", f"{PREFIX}runs/": b"", f"{PREFIX}trace.bin": b"\0"}
    theirs["workflows/paid/experiments/broken/meta.json"] = b"{"
    theirs[f"{PREFIX}runs/c001.1.json"] = b"<not json>"
    record = json.loads(bucket.read(f"{PREFIX}runs/c002.1.json")) | {"traceUrl": "x"}
    theirs[f"{PREFIX}runs/c002.1.json"] = json.dumps(record).encode()
    bucket.write(f"{PREFIX}meta.json", json.dumps(project.meta() | {"owner": "roc"}).encode())
    for key, data in theirs.items():
        bucket.write(key, data)

    listed = project.cefeval("experiments").text
    assert "trial" in listed
    assert "broken/meta.json" in listed
    assert "c001.1.json" in project.pytest(*RUN).text
    assert "c001.1.json" in project.cefeval("show", "trial").text
    meta = json.loads(bucket.read(f"{PREFIX}meta.json"))
    assert (meta["owner"], meta["summary"]["runs"]) == ("roc", project.cases - 1)
    assert {key: bucket.read(key) for key in theirs} == theirs
    project.assert_each_called_once()
