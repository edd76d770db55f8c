"""Which keys a store accepts. The rule is the same for all, so that any can be copied to any."""

import re

from pytest_cefeval.errors import StoreError

# Segments that start with a dot are the store's own; the rule also shuts out `.` and `..`.
_FORBIDDEN = r"/\\\x00\ud800-\udfff"
_SEGMENT = rf"[^.{_FORBIDDEN}][^{_FORBIDDEN}]*+"
is_key = re.compile(rf"{_SEGMENT}(?:/{_SEGMENT})*+").fullmatch


def checked(key: str) -> str:
    if is_key(key):
        return key
    raise StoreError(
        f"{key[:200]!r} is not a store key: no part between '/' may be empty, "
        "start with '.' or hold a backslash"
    )
