"""What users set to name a store, and where an S3 client gets its key."""

import os
from dataclasses import dataclass, field
from typing import Any

GATEWAY = "cef"


@dataclass(frozen=True)
class StoreOptions:
    location: str | None = None
    endpoint: str | None = field(default=None, repr=False)
    access_key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    # A credential that another process minted: see `OpenedStore.worker_options`.
    minted: dict[str, Any] | None = field(default=None, repr=False)


def setting(variable: str) -> str | None:
    """CI systems set a missing secret to nothing, and pasted ones often end in a newline."""
    return os.environ.get(variable, "").strip() or None


@dataclass(frozen=True)
class Credential:
    """Whatever is None is left to boto3's usual chain."""

    access_key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    region: str | None = None

    def redact(self, text: str) -> str:
        for value in filter(None, (self.secret, self.access_key)):
            text = text.replace(value, "[redacted]")
        return text


class Credentials:
    """A key that never changes. Subclasses renew theirs."""

    def __init__(self, access_key: str | None = None, secret: str | None = None) -> None:
        self._credential = Credential(access_key, secret)

    def current(self) -> Credential:
        """The same object until the key changes."""
        return self._credential

    def replace(self, refused: Credential) -> bool:
        """Whether `current` now gives another key, worth one more try."""
        return False

    def give_up(self) -> str:
        """The server keeps refusing: what the user should check."""
        source = (
            "--access-key and --secret ($CEF_EVAL_KEY, $CEF_EVAL_SECRET)"
            if self._credential.access_key
            else "the AWS credentials that boto3 found"
        )
        return f"check {source}, and that they may list, read and write this bucket"

    def worker_options(self) -> dict[str, Any]:
        return {"access_key": self._credential.access_key, "secret": self._credential.secret}
