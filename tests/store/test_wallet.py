import base64
import json
import subprocess
import sys

import pytest

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.wallet import KEY_TYPES, load_wallet
from tests.support.gateway import FACTS, WALLETS, is_signed, keystore_env

PHRASE = FACTS["phrase"]


@pytest.fixture
def unlock(monkeypatch):
    def signers(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        return load_wallet().signers()

    return signers


@pytest.mark.parametrize("key_type", KEY_TYPES)
@pytest.mark.parametrize("form", ["keystore", "unencrypted", "bom", "phrase", "untidy phrase"])
def test_it_is_the_key_that_polkadots_keyring_made(unlock, tmp_path, key_type, form):
    unencrypted = WALLETS / f"{key_type}-unencrypted.json"
    (tmp_path / "bom.json").write_text(unencrypted.read_text(), "utf-8-sig", newline="\r\n")
    environment = {
        "keystore": keystore_env(key_type),
        "unencrypted": {"CEF_KEYSTORE": unencrypted},
        "bom": {"CEF_KEYSTORE": tmp_path / "bom.json"},
        "phrase": {"CEF_SECRET_PHRASE": PHRASE},
        "untidy phrase": {"CEF_SECRET_PHRASE": PHRASE.title().replace(" ", " \n") + "\n"},
    }
    (signer,) = unlock(CEF_KEY_TYPE=key_type, **environment[form])
    assert f"0x{signer.public_key.hex()}" == FACTS[key_type]["publicKey"]
    assert is_signed(key_type, signer.public_key, b"body", signer.sign(b"body"))


@pytest.mark.parametrize("key_type", KEY_TYPES)
def test_the_stand_in_gateway_verifies_as_polkadots_keyring_signs(key_type):
    public_key, signature = (bytes.fromhex(value[2:]) for value in FACTS[key_type].values())
    assert is_signed(key_type, public_key, FACTS["message"].encode(), signature)
    assert not is_signed(key_type, public_key, b"another message", signature)


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (keystore_env() | {"CEF_KEYSTORE_PASSWORD": "hunter2"}, "does not unlock"),
        (keystore_env() | {"CEF_KEYSTORE_PASSWORD": ""}, r"set \$CEF_KEYSTORE_PASSWORD"),
        ({"CEF_KEYSTORE": '{"encoded": "hunter2"}'}, "must name a readable file"),
        ({"CEF_KEYSTORE": WALLETS / "facts.json"}, "keystore: it has no 'address'"),
        ({"CEF_KEYSTORE": WALLETS / "make.mjs"}, "make.mjs:1: not valid JSON"),
        ({"CEF_SECRET_PHRASE": f"{PHRASE} hunter2"}, r"13 words\) is not a valid"),
        ({"CEF_SECRET_PHRASE": f"{PHRASE}//hunter2"}, "derivation path"),
        ({"CEF_SECRET_PHRASE": PHRASE, "CEF_KEY_TYPE": "hunter2"}, "must be ed25519 or sr25519"),
    ],
)
def test_a_bad_wallet_is_explained_without_quoting_it(unlock, environment, message):
    with pytest.raises(StoreError, match=message) as raised:
        unlock(**environment)
    assert "hunter2" not in str(raised.value)
    assert PHRASE not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("sr25519", lambda data: data[:20]),
        ("sr25519", lambda data: data[:32] + (2**31).to_bytes(4, "little") + data[36:]),
        ("sr25519-unencrypted", lambda data: data[:40]),
        ("sr25519-unencrypted", lambda data: data[:16] + b"\xff" * 64 + data[80:]),
        ("ed25519-unencrypted", lambda data: data[:16] + bytes(32) + data[48:]),
    ],
)
def test_a_damaged_keystore_is_refused(unlock, tmp_path, name, damage):
    keystore = json.loads((WALLETS / f"{name}.json").read_bytes())
    keystore["encoded"] = base64.b64encode(damage(base64.b64decode(keystore["encoded"]))).decode()
    (tmp_path / "wallet.json").write_text(json.dumps(keystore))
    with pytest.raises(StoreError, match="damaged"):
        unlock(CEF_KEYSTORE=tmp_path / "wallet.json", CEF_KEYSTORE_PASSWORD="x")


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['sr25519'] = None; import pytest_cefeval.store.wallet"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.stderr.endswith("install pytest-cefeval[wallet]\n")
