import json
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.store import gateway as minting
from pytest_cefeval.store.opening import StoreOptions, open_store
from tests.support.gateway import AGENT_SERVICE, FACTS, Gateway, keystore_env
from tests.support.proxy import reply

OWNER = FACTS["ed25519"]["publicKey"]


@pytest.fixture
def gateway(bucket, monkeypatch):
    with Gateway(bucket) as running:
        wallet = {"CEF_SECRET_PHRASE": FACTS["phrase"], "CEF_KEY_TYPE": "ed25519"}
        for name, value in (running.env | wallet).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def reopen(tmp_path):
    return lambda **options: open_store(StoreOptions(**options), None, tmp_path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CEF_EVAL_CREDENTIAL_CACHE")
    return tmp_path / ".cef/eval-credentials.json"


def read_at_once(stores):
    with ThreadPoolExecutor(len(stores)) as pool:
        assert set(pool.map(lambda store: store.get("absent"), stores)) == {None}


@pytest.mark.parametrize("key_type", ["ed25519", "sr25519"])
def test_a_keystore_opens_the_agent_services_bucket(gateway, bucket, reopen, monkeypatch, key_type):
    for name, value in keystore_env(key_type).items():
        monkeypatch.setenv(name, value)
    opened = reopen()
    assert opened.location == f"s3://as-{AGENT_SERVICE} at {gateway.endpoint}"
    assert not gateway.requests
    assert opened.store.put_if_absent("a/b", b"x")
    assert (opened.store.list("a/"), bucket.read("a/b")) == (["a/b"], b"x")
    (mint,) = gateway.mints
    assert mint["wallet"] == FACTS[key_type]["publicKey"]
    assert (mint["delegation_token"], mint["expires_in_seconds"]) == ("", 3600)


def test_a_phrase_is_the_key_that_the_gateway_knows(gateway, reopen, monkeypatch):
    monkeypatch.delenv("CEF_KEY_TYPE")
    reopen().store.get("a")
    gateway.registered.remove(OWNER)
    reopen().store.get("a")
    assert [mint["wallet"] for mint in gateway.mints] == [OWNER, FACTS["sr25519"]["publicKey"]]


def test_an_explicit_key_comes_before_the_wallet(gateway, reopen):
    key, secret = gateway.issue(OWNER)
    opened = reopen(access_key=key, secret=secret)
    opened.check_writable()
    reopen(**opened.worker_options()).check_writable()
    assert (gateway.mints, gateway.refusals) == ([], 0)


def test_the_ddc_token_alone_is_explained(gateway, reopen, monkeypatch):
    monkeypatch.setenv("CEF_DDC_ACCESS_TOKEN", "hunter2")
    reopen().check_writable()
    monkeypatch.delenv("CEF_SECRET_PHRASE")
    with pytest.raises(InputError, match=r"registry bucket.*--access-key.*CEF_KEYSTORE") as raised:
        reopen()
    assert f"as-{AGENT_SERVICE}" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_commands_share_a_mint_through_an_owner_only_cache(gateway, reopen, cache):
    read_at_once([reopen().store for _ in range(4)])
    assert len(gateway.mints) == 1
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert stat.S_IMODE(cache.parent.stat().st_mode) == 0o700
    assert FACTS["phrase"] not in cache.read_text()


def test_another_wallet_gets_its_own_entry(gateway, reopen, cache, monkeypatch):
    for key_type in ("ed25519", "sr25519", "ed25519"):
        monkeypatch.setenv("CEF_KEY_TYPE", key_type)
        reopen().store.get("a")
    assert len(gateway.mints) == len(json.loads(cache.read_text())) == 2


@pytest.mark.parametrize("spoil", [lambda p: p.write_text("{torn"), lambda p: p.chmod(0o644)])
def test_a_damaged_or_exposed_cache_is_replaced(gateway, reopen, cache, spoil):
    reopen().store.get("a")
    spoil(cache)
    reopen().store.get("a")
    reopen().store.get("a")
    assert (len(gateway.mints), stat.S_IMODE(cache.stat().st_mode)) == (2, 0o600)


@pytest.mark.parametrize(("named", "mints"), [("moved", 1), ("off", 2), ("file/x", 2), ("pipe", 2)])
def test_the_cache_can_be_moved_off_or_unusable(gateway, reopen, cache, monkeypatch, named, mints):
    monkeypatch.chdir(home := cache.parents[1])
    (home / "file").write_text("not a folder")
    os.mkfifo(home / "pipe")
    monkeypatch.setenv("CEF_EVAL_CREDENTIAL_CACHE", named)
    reopen().store.get("a")
    reopen().store.get("a")
    assert len(gateway.mints) == mints
    assert len({mint["device_id"] for mint in gateway.mints}) == 1
    assert (home / "pipe").is_fifo()
    assert not cache.exists()


def test_it_renews_once_before_expiry(gateway, reopen, cache):
    gateway.lifetime_s = minting.RENEW_BEFORE_S + 1
    store = reopen().store
    store.get("a")
    gateway.lifetime_s = 3600
    time.sleep(1)
    read_at_once([store] * 16)
    assert (len(gateway.mints), gateway.refusals) == (2, 0)


def test_a_failed_renewal_keeps_the_key_that_still_works(gateway, reopen):
    gateway.lifetime_s = minting.RENEW_BEFORE_S + 1
    store = reopen().store
    store.put("a", b"x")
    gateway.spoil_next(reply(503), method="POST")
    time.sleep(1)
    assert store.get("a") == store.get("a") == b"x"
    assert gateway.requests.count(("POST", "/auth/credentials")) == 2


def test_a_refused_key_is_minted_again_once_for_all_threads(gateway, reopen, cache):
    store = reopen().store
    store.get("a")
    for mints in (2, 3):
        gateway.keys.clear()
        read_at_once([store] * 16)
        assert len(gateway.mints) == mints


def test_a_second_refusal_says_why_and_mints_no_more(gateway, reopen):
    gateway.registered.clear()
    store = reopen().store
    for _ in range(3):
        with pytest.raises(StoreError, match="gateway_proxy_registered is false") as raised:
            store.get("a")
    assert len(gateway.mints) == 2
    assert not [key for key in gateway.keys if key in str(raised.value)]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(429, b"too many credentials"), "HTTP 429: too many credentials"),
        (reply(200, b'{"secret_access_key": "hunter2"}'), "did not answer a mint with a key"),
    ],
    ids=["refused", "malformed"],
)
def test_a_failed_mint_is_reported(gateway, reopen, answer, message):
    gateway.spoil_next(answer, method="POST")
    with pytest.raises(StoreError, match=message) as raised:
        reopen().store.get("a")
    assert "hunter2" not in str(raised.value)


def test_a_key_with_no_expiry_is_kept(gateway, reopen, cache):
    key, secret = gateway.issue(OWNER)
    minted = {"access_key_id": key, "secret_access_key": secret, "expires_at": None}
    gateway.spoil_next(reply(200, json.dumps(minted).encode()), method="POST")
    read_at_once([reopen().store, reopen().store])
    assert (gateway.mints, gateway.refusals) == ([], 0)


def test_a_worker_needs_neither_a_mint_nor_the_environment(gateway, reopen, monkeypatch):
    opened = reopen()
    handed = json.loads(json.dumps(opened.worker_options()))
    for name in ("CEF_SECRET_PHRASE", *gateway.env):
        monkeypatch.delenv(name)
    worker = reopen(**handed)
    worker.check_writable()
    assert (worker.location, len(gateway.mints)) == (opened.location, 1)
    assert gateway.mints[0]["secret"] not in repr(StoreOptions(**handed))
