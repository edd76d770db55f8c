"""Credentials for the gateway's bucket: issued beforehand, or minted with the owner's wallet."""

import dataclasses
import threading
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.credential_cache import CredentialCache
from pytest_cefeval.store.credentials import Credential, Credentials
from pytest_cefeval.store.gateway import Gateway, Minted

if TYPE_CHECKING:
    from pytest_cefeval.store.wallet import Signer, Wallet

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
        known = [signer for signer in signers if self._gateway.is_proxy_of(signer)]
        if len(known) == 1:
            return known[0]
        keys = " and ".join(f"{each.key_type} 0x{each.public_key.hex()}" for each in signers)
        raise StoreError(
            f"$CEF_SECRET_PHRASE stands for two keys, {keys}, and the gateway reports "
            f"gateway_proxy_registered for {'both' if known else 'neither'}; "
            "set $CEF_KEY_TYPE to the owner's type"
        )


@dataclasses.dataclass(frozen=True)
class _Verdict:
    reason: str = ""
    until: float = 0.0

    def stands(self) -> bool:
        return time.time() < self.until
