import hashlib
import os
import subprocess

import pytest

from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.store.opening import StoreOptions, adopt_store, open_store
from tests.support.stores import MemoryStore

ENDPOINT = "http://127.0.0.1:9"
SHA256 = hashlib.sha256(b"case").hexdigest()


def test_flag_beats_environment_beats_file(tmp_path, monkeypatch):
    root = tmp_path / "project"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CEF_EVAL_STORE", "")
    assert open_store(StoreOptions(), None, root).is_default
    assert open_store(StoreOptions("project/.cefeval/"), None, root).is_default
    assert open_store(StoreOptions(), "file", root).location == str(root / "file")
    monkeypatch.setenv("CEF_EVAL_STORE", "env")
    assert open_store(StoreOptions(), "file", root).location == str(tmp_path / "env")
    assert open_store(StoreOptions("flag"), "file", root).location == str(tmp_path / "flag")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("typed", ["s3://team/a/b", "S3://team/a/b/", "s3://team//a/b"])
def test_s3_spellings_are_one_store(tmp_path, typed):
    opened = open_store(StoreOptions(typed, "HTTP://127.0.0.1:9/"), None, tmp_path)
    assert opened.location == f"s3://team/a/b at {ENDPOINT}"
    assert not opened.is_local


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (StoreOptions("gs://team"), "is not a folder, s3://"),
        (StoreOptions("s3:/team"), "is not a folder, s3://"),
        (StoreOptions("s3://"), "is not a folder, s3://"),
        (StoreOptions("s3://team/../other"), "is not a folder, s3://"),
        (StoreOptions("s3://key:hunter2/x@team"), "is not a folder, s3://"),
        (StoreOptions("s3://team", "127.0.0.1:9"), "must be a URL"),
        (StoreOptions("s3://team", "http://127.0.0.1:port"), "must be a URL"),
        (StoreOptions("s3://team", "http://me:hunter2@127.0.0.1:9"), "must be a URL"),
        (StoreOptions("s3://team", secret="hunter2"), r"^--access-key \S+ is missing"),
        (StoreOptions("cef"), r"(?s)3 problems.*CEF_AS_PUBKEY.*--endpoint.*no credentials"),
        (StoreOptions(__file__), "is a file"),
    ],
)
def test_bad_settings_are_named_without_secrets(tmp_path, options, message):
    with pytest.raises(InputError, match=message) as raised:
        open_store(options, None, tmp_path)
    assert "hunter2" not in str(raised.value)


def test_local_files_stay_out_of_git_but_a_named_store_does_not(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for name in ("default", "remote", "named"):
        (tmp_path / name).mkdir()
    open_store(StoreOptions(), None, tmp_path / "default").store.put("key", b"x")
    remote = open_store(StoreOptions("s3://team", ENDPOINT), None, tmp_path / "remote")
    (remote.state_dir("spool") / "file").write_text("x")
    named = open_store(StoreOptions(), "evals", tmp_path / "named")
    named.store.put("key", b"x")
    (named.state_dir("locks") / "file").write_text("x")
    status = subprocess.check_output(["git", "status", "-s", "-uall"], cwd=tmp_path, text=True)
    assert status == "?? named/evals/key\n"


def test_users_of_one_folder_share_locks_but_stores_share_no_spool(tmp_path):
    one, two = (open_store(StoreOptions(str(tmp_path / "s")), None, tmp_path / n) for n in "12")
    assert one.state_dir("locks") == two.state_dir("locks")
    places = [("s3://a", ENDPOINT), ("s3://a/b", ENDPOINT), ("s3://a", ENDPOINT + "1")]
    spools = {open_store(StoreOptions(*p), None, tmp_path).state_dir("spool") for p in places}
    assert len(spools) == 3


def test_a_pinned_value_is_downloaded_once_and_a_damaged_copy_again(tmp_path):
    store = MemoryStore()
    store.put("r1", b"case")
    assert adopt_store(store, tmp_path).get_pinned("r1", SHA256) == b"case"
    later = adopt_store(store, tmp_path)
    store.values.clear()
    assert later.get_pinned("r1", SHA256) == b"case"
    (later.state_dir("cache") / SHA256).write_bytes(b"damaged")
    with pytest.raises(StoreError, match=r"r1 is pinned .* missing"):
        later.get_pinned("r1", SHA256)


def test_a_changed_value_fails_its_pin(tmp_path):
    opened = open_store(StoreOptions(), None, tmp_path)
    opened.store.put("r1", b"edited")
    with pytest.raises(StoreError, match="does not match the sha256"):
        opened.get_pinned("r1", SHA256)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / ".cefeval").write_text("a file")
    store = MemoryStore()
    store.put("r1", b"case")
    assert adopt_store(store, tmp_path).get_pinned("r1", SHA256) == b"case"
