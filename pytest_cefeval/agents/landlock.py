"""Linux's Landlock, with which any process can limit the files that it and its children reach."""

import contextlib
import ctypes
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

Access = Literal["list", "read", "write"]
# A file, or a folder with all that it holds, and what may be done there.
Rule = tuple[str, Access]

# Version 1 refuses to move a file to another folder, which breaks ordinary tools.
OLDEST_VERSION = 2

# The system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_TRUNCATE, _CONNECT_TO_SOCKET = 1 << 14, 1 << 16
# By the version that brought them. Version 2 has every way to make, move and remove a file.
_RIGHTS = {2: (1 << 14) - 1, 3: _TRUNCATE, 9: _CONNECT_TO_SOCKET}
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT_TO_SOCKET
_GRANTS = {"list": _READ_DIR, "read": _EXECUTE | _READ_FILE | _READ_DIR, "write": -1}
# No signals and no abstract sockets to processes outside.
_SCOPES, _SCOPES_SINCE = 0b11, 6

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
# CHOWN, DAC_OVERRIDE and FOWNER: root's everyday powers over files, which Landlock still bounds.
_KEPT_CAPABILITIES = 0b1011

_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """The kernel's version of Landlock; 0 if it has none, or it is switched off."""
    if sys.platform != "linux":
        return 0
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


@contextlib.contextmanager
def restriction(rules: Iterable[Rule]) -> Iterator[Callable[[], None]]:
    """Yields a function that binds its caller to `rules` for good. Call it after a fork."""
    offered = version()
    handled = sum(rights for since, rights in _RIGHTS.items() if offered >= since)
    attributes = struct.pack("QQQ", handled, 0, _SCOPES if offered >= _SCOPES_SINCE else 0)
    size = ctypes.c_size_t(len(attributes))
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, attributes, size, 0))
    try:
        for path, access in rules:
            _add_rule(ruleset, path, _GRANTS[access] & handled)
        yield lambda: _restrict(ruleset)
    finally:
        os.close(ruleset)


def _add_rule(ruleset: int, path: str, rights: int) -> None:
    try:
        # Rules name real paths. A link here was put there since, and grants nothing.
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            rule = struct.pack("=Qi", rights, target)
            _checked(_libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
    finally:
        os.close(target)


def _restrict(ruleset: int) -> None:
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    # With the rest of its capabilities, root could go around Landlock.
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    held = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, held))
    kept = (ctypes.c_uint32 * 6)(*(each & _KEPT_CAPABILITIES for each in held[:3]))
    _checked(_libc.capset(header, kept))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(f"the sandbox cannot be set up: {os.strerror(ctypes.get_errno())}")
    return result
