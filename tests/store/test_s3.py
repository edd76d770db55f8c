import dataclasses
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store import s3
from pytest_cefeval.store.conformance import store_conformance
from pytest_cefeval.store.opening import StoreOptions, open_store
from tests.support.proxy import CUT_REPLY, DROP, HANG, LOSE_REPLY, reply, s3_error
from tests.support.s3 import ACCESS_KEY, SECRET, free_port


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr(s3, "FIRST_BACK_OFF_S", 0.001)


@pytest.fixture
def store(bucket, proxy, tmp_path):
    opened = bucket.through(proxy).open(tmp_path)
    opened.check_writable()
    proxy.requests.clear()
    return opened.store


def test_conforms_and_stays_under_its_prefix(bucket, tmp_path):
    bucket.write("team/evals-other/key", b"x")
    store = bucket.open(tmp_path, "team/evals").store
    assert store.list("") == []
    store_conformance(store)
    assert set(bucket.keys()) - set(bucket.keys("team/evals/*")) == {"team/evals-other/key"}


def test_a_write_is_one_plain_request(store, proxy):
    seen = []
    proxy.fault = seen.append
    assert store.put_if_absent("a", b"x")
    assert not store.put_if_absent("a", b"x")
    assert [request.body for request in seen] == [b"x", b"x"]
    assert not [name for name in seen[0].headers if "checksum" in name or name == "expect"]


def test_64_threads_are_served_at_once(store, proxy):
    proxy.delay_s = 2
    with ThreadPoolExecutor(64) as pool:
        writes = [pool.submit(store.put, f"k{number}", b"x") for number in range(64)]
        wait(writes, return_when=FIRST_COMPLETED)
        assert len(proxy.requests) == 64
    assert [write.exception() for write in writes] == [None] * 64


@pytest.mark.parametrize(
    "fault",
    [
        s3_error(409, "ConditionalRequestConflict"),
        s3_error(500, "InternalError"),
        s3_error(503, "SlowDown"),
        reply(502, b"<html>Bad gateway</html>"),
        DROP,
        LOSE_REPLY,
    ],
    ids=["409", "500", "503", "502", "dropped", "reply-lost"],
)
def test_a_spoilt_put_if_absent_gives_the_right_answer(store, proxy, bucket, fault):
    proxy.spoil_next(fault, fault)
    assert store.put_if_absent("claim", b"same") is True
    # The same bytes from another writer must not pass for its own.
    proxy.spoil_next(fault)
    assert store.put_if_absent("claim", b"same") is False
    assert bucket.read("claim") == b"same"


def test_a_bucket_with_object_lock_takes_our_writes(bucket, proxy, tmp_path):
    locked = dataclasses.replace(bucket, name=f"{bucket.name}-locked")
    locked.client.create_bucket(Bucket=locked.name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    locked.client.put_object_lock_configuration(
        Bucket=locked.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )

    def as_aws_does(request):
        if request.method == "PUT" and "content-md5" not in request.headers:
            return s3_error(400, "InvalidRequest", "Content-MD5 is required with Object Lock")

    proxy.fault = as_aws_does
    store = locked.through(proxy).open(tmp_path).store
    assert [store.put_if_absent("a", data) for data in (b"first", b"second")] == [True, False]
    store.put("a", b"third")
    assert locked.read("a") == b"third"


def test_a_slow_down_is_waited_out_for_longer_than_a_failure(store, proxy, monkeypatch):
    monkeypatch.setattr(s3, "LONGEST_BACK_OFF_S", 0.001)
    monkeypatch.setattr(s3, "NO_RETRY_AFTER_S", 0)
    store.put("a", b"x")
    proxy.spoil_next(*[s3_error(503, "SlowDown")] * 3 * s3.MAX_ATTEMPTS, method="GET")
    assert store.get("a") == b"x"
    monkeypatch.setattr(s3, "THROTTLED_FOR_S", 0.05)
    proxy.fault = lambda request: s3_error(503, "SlowDown")
    with pytest.raises(StoreError, match="SlowDown"):
        store.get("a")


def test_a_lost_reply_on_a_server_that_keeps_no_metadata(store, proxy, bucket):
    bucket.write("claim", b"ours")
    for data, won in ((b"ours", True), (b"other", False)):
        proxy.spoil_next(DROP)
        assert store.put_if_absent("claim", data) is won


def test_a_download_that_is_cut_short_is_fetched_again(store, proxy):
    store.put("a", b"whole")
    proxy.spoil_next(CUT_REPLY, method="GET")
    assert store.get("a") == b"whole"
    proxy.spoil_next(CUT_REPLY, method="GET")
    assert store.list("") == ["a"]


def test_a_timeout_is_retried_and_a_silent_server_given_up_on(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "READ_TIMEOUT_S", 0.6)
    monkeypatch.setattr(s3, "NO_RETRY_AFTER_S", 600)
    store = bucket.through(proxy).open(tmp_path).store
    store.list("")
    proxy.spoil_next(HANG, method="GET")
    assert store.get("a") is None
    proxy.requests.clear()
    proxy.fault = lambda request: HANG
    monkeypatch.setattr(s3, "NO_RETRY_AFTER_S", 0.5)
    with pytest.raises(StoreError, match=r"cannot write a in s3://.*does not answer"):
        store.put("a", b"x")
    assert len(proxy.requests) == 1


def test_a_server_that_is_gone(bucket, tmp_path):
    gone = dataclasses.replace(bucket, endpoint=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(StoreError, match="cannot be reached"):
        gone.open(tmp_path).store.get("a")


@pytest.mark.parametrize(
    "answer", [reply(200), s3_error(501, "NotImplemented")], ids=["200", "501"]
)
def test_a_server_without_conditional_writes_is_refused(bucket, proxy, tmp_path, answer):
    proxy.fault = lambda request: answer
    opened = bucket.through(proxy).open(tmp_path)
    for use in (opened.check_writable, lambda: opened.store.put_if_absent("claim", b"x")):
        with pytest.raises(StoreError, match="does not honour conditional writes"):
            use()
    assert not [target for _, target in proxy.requests if "claim" in target]


def test_a_missing_bucket_is_not_an_empty_one(bucket, tmp_path):
    store = dataclasses.replace(bucket, name="no-such-bucket").open(tmp_path).store
    for read in (store.get, store.list):
        with pytest.raises(StoreError, match=r"NoSuchBucket.*create the bucket"):
            read("a")


@pytest.mark.parametrize("status", [200, 404])
def test_a_web_page_is_not_an_empty_bucket(store, proxy, status):
    proxy.fault = lambda request: reply(
        status, b"<html><body>Sign in</body></html>", Content_Type="text/html"
    )
    for use in (store.get, store.list, lambda key: store.put_if_absent(key, b"x")):
        with pytest.raises(StoreError, match=r"web page|HTTP 404"):
            use("a")


def test_folder_markers_and_unsafe_keys_of_other_tools_are_not_listed(store, bucket):
    for key in ("a/", "a/.hidden", "a/back\\slash", "a/kept"):
        bucket.write(key, b"")
    assert store.list("") == ["a/kept"]


def test_a_folder_as_seaweedfs_serves_it_is_no_key(store, proxy):
    proxy.fault = lambda request: reply(200, ETag='""')
    assert store.get("a") is None


def test_errors_hold_no_secret_and_no_terminal_escape(store, proxy):
    proxy.fault = lambda request: s3_error(403, "Denied", f"{ACCESS_KEY} {SECRET} \u202e")
    with pytest.raises(StoreError, match="check --access-key") as raised:
        store.get("a")
    assert not [each for each in (ACCESS_KEY, SECRET, "\u202e") if each in str(raised.value)]
    assert len(proxy.requests) == 1


def test_without_a_key_boto3s_chain_applies(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StoreError, match="no credentials"):
        open_store(StoreOptions(bucket.location), None, tmp_path).check_writable()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    open_store(StoreOptions(bucket.location), None, tmp_path).store.put("a", b"x")
    assert bucket.read("a") == b"x"
    monkeypatch.setenv("CEF_EVAL_KEY", ACCESS_KEY)
    monkeypatch.setenv("CEF_EVAL_SECRET", "explicit but wrong")
    with pytest.raises(StoreError, match="SignatureDoesNotMatch"):
        open_store(StoreOptions(bucket.location), None, tmp_path).store.get("a")


def test_a_values_age_is_never_overstated(store):
    started = time.time()
    store.put("a", b"x")
    assert -2 < store.seconds_since_written("a") <= time.time() - started
