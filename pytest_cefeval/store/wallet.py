"""The owner's wallet: a Polkadot JSON keystore or a BIP-39 phrase. Errors never quote either."""

import base64
import hashlib
import json
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.credentials import setting

try:
    import bip39
    import nacl.exceptions
    import nacl.secret
    import nacl.signing
    import sr25519
except ImportError:
    raise StoreError(
        "signing with a wallet needs the wallet extra: install pytest-cefeval[wallet]"
    ) from None

KEY_TYPES = ("ed25519", "sr25519")
# A keystore's payload is this header, a 64-byte secret key, a divider and the public key.
_PKCS8_HEADER = bytes.fromhex("3053020101300506032b657004220420")
_SCRYPT_FIELDS = struct.Struct("<32sIII")
# Four times the costliest setting that Polkadot's own tools write.
_MAX_SCRYPT_WORK = 2**22
_MAX_KEYSTORE_BYTES = 2**20


@dataclass(frozen=True)
class Signer:
    key_type: str
    public_key: bytes
    sign: Callable[[bytes], bytes] = field(repr=False)


@dataclass(frozen=True)
class Wallet:
    # Public, and known without the slow unlocking, so that a cached credential is quick to find.
    identity: str
    # A phrase does not name its key type, so it may stand for several keys.
    signers: Callable[[], list[Signer]] = field(repr=False)


def load_wallet() -> Wallet:
    if keystore := setting("CEF_KEYSTORE"):
        return _from_keystore(Path(os.path.expanduser(keystore)))
    if phrase := setting("CEF_SECRET_PHRASE"):
        return _from_phrase(phrase)
    raise StoreError("no wallet to mint a key with: set $CEF_KEYSTORE or $CEF_SECRET_PHRASE")


def _from_phrase(typed: str) -> Wallet:
    phrase = " ".join(typed.lower().split())
    if "/" in phrase:
        raise StoreError(
            "$CEF_SECRET_PHRASE has a derivation path; export that account as a keystore instead"
        )
    if not phrase.isascii() or not bip39.bip39_validate(phrase):
        raise StoreError(
            f"$CEF_SECRET_PHRASE ({len(phrase.split())} words) is not a valid English BIP-39 "
            "phrase: check its words and their order"
        )
    key_type = (setting("CEF_KEY_TYPE") or "").lower()
    if key_type and key_type not in KEY_TYPES:
        raise StoreError(f"$CEF_KEY_TYPE must be {' or '.join(KEY_TYPES)}")
    seed = bytes(bip39.bip39_to_mini_secret(phrase, ""))
    both = [_ed25519(seed), _sr25519(sr25519.pair_from_seed(seed))]
    signers = [signer for signer in both if key_type in ("", signer.key_type)]
    return Wallet(" ".join(signer.public_key.hex() for signer in signers), lambda: signers)


def _from_keystore(path: Path) -> Wallet:
    try:
        with path.open("rb") as file:
            keystore = json.loads(file.read(_MAX_KEYSTORE_BYTES))
        address = str(keystore["address"])
        key_type = keystore["encoding"]["content"][1]
        ciphers = keystore["encoding"]["type"]
        version = str(keystore["encoding"]["version"])
        encoded = base64.b64decode(keystore["encoded"])
    except OSError as error:
        # Without the value: people put the keystore's own text there by mistake.
        raise StoreError(f"$CEF_KEYSTORE must name a readable file: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise StoreError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except KeyError as error:
        raise StoreError(f"{path}: not a Polkadot JSON keystore: it has no {error}") from None
    except (ValueError, IndexError, TypeError, RecursionError):
        raise StoreError(f"{path}: not a Polkadot JSON keystore of one account") from None
    if key_type not in KEY_TYPES:
        raise StoreError(f"{path}: the gateway takes only {' and '.join(KEY_TYPES)} keys")
    if version != "3":
        raise StoreError(f"{path}: only version 3 keystores can be read; export the account again")

    def unlock() -> list[Signer]:
        try:
            payload = encoded if ciphers == ["none"] else _decrypt(path, encoded)
            if payload.startswith(_PKCS8_HEADER):
                secret = payload[len(_PKCS8_HEADER) :][:64]
                if key_type == "ed25519":
                    signer = _ed25519(secret[:32])
                else:
                    signer = _sr25519(sr25519.pair_from_ed25519_secret_key(secret))
                if payload.endswith(signer.public_key):
                    return [signer]
        except (ValueError, struct.error):
            pass
        raise StoreError(f"{path}: the keystore is damaged")

    return Wallet(address, unlock)


def _decrypt(path: Path, encoded: bytes) -> bytes:
    password = os.environ.get("CEF_KEYSTORE_PASSWORD")
    if not password:
        raise StoreError(f"{path}: the keystore is encrypted; set $CEF_KEYSTORE_PASSWORD")
    salt, n, p, r = _SCRYPT_FIELDS.unpack_from(encoded)
    if n * p * r > _MAX_SCRYPT_WORK:
        raise ValueError
    key = hashlib.scrypt(os.fsencode(password), salt=salt, n=n, r=r, p=p, maxmem=2**30, dklen=32)
    try:
        return nacl.secret.SecretBox(key).decrypt(encoded[_SCRYPT_FIELDS.size :])
    except nacl.exceptions.CryptoError:
        raise StoreError(f"{path}: $CEF_KEYSTORE_PASSWORD does not unlock it") from None


def _ed25519(seed: bytes) -> Signer:
    key = nacl.signing.SigningKey(seed)
    return Signer("ed25519", bytes(key.verify_key), lambda message: key.sign(message).signature)


def _sr25519(pair: tuple[bytes, bytes]) -> Signer:
    return Signer("sr25519", pair[0], lambda message: sr25519.sign(pair, message))
