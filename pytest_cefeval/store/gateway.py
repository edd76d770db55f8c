"""The CEF storage gateway's `/auth` requests."""

import hashlib
import json
import os
import socket
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_cefeval.errors import StoreError
from pytest_cefeval.text import clip, printable

if TYPE_CHECKING:
    from pytest_cefeval.store.wallet import Signer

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
