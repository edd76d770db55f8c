"""What users set to name a store."""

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
