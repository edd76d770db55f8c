"""Credentials for the CEF gateway's bucket: issued beforehand, or minted with a wallet."""

import contextlib
import dataclasses
import hashlib
import json
import os
import socket
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.credentials import Credential, Credentials, setting
from pytest_cefeval.text import clip, printable

if TYPE_CHECKING:
    from pytest_cefeval.store.wallet import Signer, Wallet


LIFETIME_S = 3600
_TIMEOUT_S = 10
_MAX_REPLY_BYTES = 2**16


class Minted(BaseModel):
    """A minted key, as the gateway, the cache and the hand-over to workers spell it."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)

    access_key_id: str = Field(min_length=1, repr=False)
    secret_access_key: str = Field(min_length=1, repr=False)
    region: str | None = None
    expires_at: datetime | None = None

    def seconds_left(self) -> float:
        if self.expires_at is None:
            return 0
        expiry = self.expires_at.replace(tzinfo=self.expires_at.tzinfo or UTC)
        return expiry.timestamp() - time.time()


class Gateway:
    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint

    def region(self) -> str | None:
        """None if the gateway does not say. The S3 request that follows reports what is wrong."""
        region = self._answer("/auth/info").get("region")
        return region if isinstance(region, str) and region else None

    def is_proxy_of(self, signer: "Signer") -> bool | None:
        """Whether the wallet has made the gateway its on-chain proxy; None if unknown."""
        registered = self._answer("/auth/status", signer).get("gateway_proxy_registered")
        return registered if isinstance(registered, bool) else None

    def mint(self, signer: "Signer") -> Minted:
        # Stable for this user on this machine, so that the gateway reuses that device's key.
        device = os.fsencode(f"{socket.gethostname()} {os.path.expanduser('~')}")
        body = {
            "delegation_token": "",
            "label": "pytest-cefeval",
            "device_id": hashlib.sha256(device + signer.public_key).hexdigest()[:32],
            "expires_in_seconds": LIFETIME_S,
        }
        status, reply = self._send("/auth/credentials", signer, json.dumps(body).encode())
        if status >= 300:
            said = printable(clip(" ".join(reply.decode(errors="replace").split()), 200))
            hint = f"; {self.explain_refusal(signer)}" if status < 500 else ""
            raise StoreError(f"{self.endpoint} did not mint a key: HTTP {status}: {said}{hint}")
        try:
            minted = Minted.model_validate_json(reply)
        except ValidationError:
            raise StoreError(f"{self.endpoint} did not answer a mint with a key") from None
        minted.expires_at = minted.expires_at or datetime.fromtimestamp(
            time.time() + LIFETIME_S, UTC
        )
        minted.region = minted.region or self.region()
        return minted

    def explain_refusal(self, signer: "Signer") -> str:
        wallet = f"the {signer.key_type} wallet 0x{signer.public_key.hex()}"
        if self.is_proxy_of(signer) is False:
            return (
                f"{wallet} has not made the gateway its on-chain proxy "
                "(gateway_proxy_registered is false)"
            )
        return f"check that {wallet} owns the agent service in $CEF_AS_PUBKEY"

    def _answer(self, path: str, signer: "Signer | None" = None) -> dict[str, Any]:
        status, reply = self._send(path, signer)
        try:
            answer = json.loads(reply)
        except (ValueError, RecursionError):
            return {}
        return answer if status == 200 and isinstance(answer, dict) else {}

    def _send(self, path: str, signer: "Signer | None", body: bytes = b"") -> tuple[int, bytes]:
        # The standard client, because it follows the same proxy variables as boto3.
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        request = Request(self.endpoint + path, body or None, {"Content-Type": "application/json"})
        if signer:
            request.add_unredirected_header("X-Public-Key", f"0x{signer.public_key.hex()}")
            request.add_unredirected_header("X-Signature", signer.sign(body).hex())
            request.add_unredirected_header("X-Signature-Type", signer.key_type)
        try:
            try:
                response = urlopen(request, timeout=_TIMEOUT_S)
            except HTTPError as refusal:
                response = refusal
            with response:
                return response.status, response.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            reason = printable(clip(str(getattr(error, "reason", error)), 200))
            raise StoreError(f"cannot reach the gateway at {self.endpoint}: {reason}") from None


DEFAULT_PATH = "~/.cef/eval-credentials.json"
_LOCK_WAIT_S = 30


class CredentialCache:
    """One entry of the file. The others, ours or another tool's, are kept as they are."""

    def __init__(self, entry: str) -> None:
        self._entry = entry
        named = setting("CEF_EVAL_CREDENTIAL_CACHE") or DEFAULT_PATH
        path = os.path.realpath(os.path.expanduser(named))
        # Never replace a device such as /dev/null.
        is_off = named.lower() == "off" or (os.path.exists(path) and not os.path.isfile(path))
        self._path = None if is_off else Path(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lets processes that start together share one mint."""
        with contextlib.ExitStack() as held:
            if self._path:
                from filelock import FileLock

                with contextlib.suppress(OSError):
                    self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(f"{self._path}.lock", _LOCK_WAIT_S, mode=0o600))
            yield

    def read(self) -> Minted | None:
        try:
            return Minted.model_validate(self._entries().get(self._entry))
        except ValidationError:
            return None

    def write(self, minted: Minted) -> None:
        if not self._path:
            return
        entries = self._entries() | {self._entry: minted.model_dump(mode="json")}
        with contextlib.suppress(OSError):
            descriptor, draft = tempfile.mkstemp(dir=self._path.parent, prefix=self._path.name)
            try:
                with open(descriptor, "w", encoding="utf-8") as file:
                    json.dump(entries, file, indent=2)
                os.replace(draft, self._path)
            finally:
                Path(draft).unlink(missing_ok=True)

    def _entries(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if self._path and _is_owner_only(self._path):
                entries = json.loads(self._path.read_bytes())
                if isinstance(entries, dict):
                    return entries
        return {}


def _is_owner_only(path: Path) -> bool:
    """Keys in a file that others could read or write are not used."""
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


RENEW_BEFORE_S = 60
# The gateway caps mints per wallet, so one that did not help is not repeated at once.
REST_AFTER_FAILURE_S = 5
REST_AFTER_REFUSAL_S = 60


class IssuedCredentials(Credentials):
    """The user's own key, which signs for the region that the gateway names."""

    def __init__(self, endpoint: str, access_key: str, secret: str | None) -> None:
        super().__init__(access_key, secret)
        self._gateway = Gateway(endpoint)
        self._asked = False

    def current(self) -> Credential:
        if not self._asked:
            region = self._gateway.region()
            if region != self._credential.region:
                self._credential = dataclasses.replace(self._credential, region=region)
            self._asked = True
        return self._credential

    def worker_options(self) -> dict[str, Any]:
        return super().worker_options() | {"minted": {}}


class MintedCredentials(Credentials):
    """Concurrent callers share one mint, and its failure too."""

    def __init__(self, endpoint: str, handed: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._gateway = Gateway(endpoint)
        self._lock = threading.Lock()
        self._minted: Minted | None = None
        self._renew_at = 0.0
        self._failure = _Verdict()
        self._refusal = _Verdict()
        if handed:
            self._adopt(Minted.model_validate(handed))

    def current(self) -> Credential:
        if time.time() >= self._renew_at:
            with self._lock:
                if time.time() >= self._renew_at:
                    self._renew_in_time()
        return self._credential

    def replace(self, refused: Credential) -> bool:
        with self._lock:
            if refused is self._credential and not self._refusal.stands():
                self._renew()
            return refused is not self._credential

    def give_up(self) -> str:
        with self._lock:
            if not self._refusal.stands():
                try:
                    reason = self._gateway.explain_refusal(self._signer)
                except StoreError as error:
                    reason = str(error)
                self._refusal = _Verdict(reason, time.time() + REST_AFTER_REFUSAL_S)
            return f"a newly minted key was refused too: {self._refusal.reason}"

    def worker_options(self) -> dict[str, Any]:
        self.current()
        return {"minted": self._minted and self._minted.model_dump(mode="json")}

    def _renew_in_time(self) -> None:
        try:
            self._renew()
        except StoreError:
            if self._minted is None or self._minted.seconds_left() <= 0:
                raise
            self._renew_at = time.time() + REST_AFTER_FAILURE_S

    def _renew(self) -> None:
        if self._failure.stands():
            raise StoreError(self._failure.reason)
        try:
            cache = CredentialCache(f"{self._wallet.identity} at {self._gateway.endpoint}")
            with cache.locked():
                minted = cache.read()
                if not minted or minted == self._minted or minted.seconds_left() <= RENEW_BEFORE_S:
                    minted = self._gateway.mint(self._signer)
                    cache.write(minted)
        except StoreError as error:
            self._failure = _Verdict(str(error), time.time() + REST_AFTER_FAILURE_S)
            raise
        self._adopt(minted)

    def _adopt(self, minted: Minted) -> None:
        left = minted.seconds_left()
        # The gateway may return the same device's key again, with less than the margin left.
        wait = (
            left - RENEW_BEFORE_S if left > RENEW_BEFORE_S else max(left / 2, REST_AFTER_FAILURE_S)
        )
        self._minted = minted
        self._credential = Credential(minted.access_key_id, minted.secret_access_key, minted.region)
        self._renew_at = time.time() + wait

    @cached_property
    def _wallet(self) -> "Wallet":
        from pytest_cefeval.store.wallet import load_wallet

        return load_wallet()

    @cached_property
    def _signer(self) -> "Signer":
        """Of the keys that a phrase may stand for, the one that the gateway knows."""
        signers = self._wallet.signers()
        if len(signers) == 1:
            return signers[0]
        # Of two, or of none, the first: `cef eval` takes a phrase for ed25519.
        return next(filter(self._gateway.is_proxy_of, signers), signers[0])


@dataclasses.dataclass(frozen=True)
class _Verdict:
    reason: str = ""
    until: float = 0.0

    def stands(self) -> bool:
        return time.time() < self.until
