"""What a store must do."""

from collections.abc import Sequence
from typing import Protocol


class EvalStore(Protocol):
    """Bytes by `/`-separated key. Methods are thread-safe and raise `StoreError` on failure."""

    def list(self, prefix: str) -> Sequence[str]:
        """Every key that starts with `prefix`, sorted."""

    def get(self, key: str) -> bytes | None:
        """The whole value, or None if the key is absent."""

    def put(self, key: str, data: bytes) -> None:
        """Write the value; readers see the old one or the new one, never a part."""

    def put_if_absent(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent. Of concurrent writers exactly one gets True."""
