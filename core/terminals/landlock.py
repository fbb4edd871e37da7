"""The kernel interfaces of the sandbox: Landlock, capabilities, and a seccomp filter for older Landlock versions."""

import contextlib
import ctypes
import errno
import functools
import os
import socket
import stat
import struct
import sys
import weakref
from enum import IntFlag

# The version of Landlock that first has each feature.
MIN_VERSION = 2  # before it, a confined program cannot move a file to another folder
TRUNCATE_VERSION = 3
SCOPES_VERSION = 6
NAMED_SOCKETS_VERSION = 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_SCOPE_SOCKETS_AND_SIGNALS = 0b11
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b1011  # CHOWN, DAC_OVERRIDE and FOWNER, which root's `tar` and `cp -p` count on
# The audit architecture, then the numbers of `socket`, `socketpair` and `truncate`.
_SYSCALLS = {"x86_64": (0xC000003E, 41, 53, 76), "aarch64": (0xC00000B7, 198, 199, 45)}
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


class FileAccess(IntFlag):
    """Landlock's file access rights."""

    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE = 0b11 << 4
    MAKE_DEVICE = 1 << 6 | 1 << 11
    MAKE = 0b1111 << 7 | 1 << 12
    MOVE = 1 << 13
    TRUNCATE = 1 << 14
    CONNECT = 1 << 16

    READ = EXECUTE | READ_FILE | READ_DIR
    WRITE = WRITE_FILE | REMOVE | MAKE | MOVE | TRUNCATE | CONNECT
    OF_A_FILE = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | CONNECT


@functools.cache
def version() -> int:
    """Return this kernel's Landlock version, or 0 if it cannot confine a command."""
    if sys.platform != "linux":
        return 0
    found: int = _libc.syscall(_CREATE_RULESET, None, 0, 1)
    return found if found >= NAMED_SOCKETS_VERSION or (found >= MIN_VERSION and os.uname().machine in _SYSCALLS) else 0


class Ruleset:
    """A Landlock ruleset. It denies all file access that `allow` has not granted."""

    def __init__(self) -> None:
        self._version = version()
        self._handled = FileAccess.READ | FileAccess.WRITE | FileAccess.MAKE_DEVICE
        if self._version < TRUNCATE_VERSION:
            self._handled ^= FileAccess.TRUNCATE
        if self._version < NAMED_SOCKETS_VERSION:
            self._handled ^= FileAccess.CONNECT
        scopes = _SCOPE_SOCKETS_AND_SIGNALS if self._version >= SCOPES_VERSION else 0
        attributes = struct.pack("QQQ", self._handled, 0, scopes)
        self._fd = _check_errno(_libc.syscall(_CREATE_RULESET, attributes, len(attributes), 0))
        weakref.finalize(self, os.close, self._fd)

    def allow(self, path: str, access: FileAccess) -> None:
        """Grant access to whatever is now at or under `path`. A path that goes through a link grants nothing."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                access &= self._handled if stat.S_ISDIR(os.fstat(fd).st_mode) else self._handled & FileAccess.OF_A_FILE
                if access and os.readlink(f"/proc/self/fd/{fd}") == path:  # noqa: PTH115
                    _check_errno(_libc.syscall(_ADD_RULE, self._fd, 1, struct.pack("=Qi", access, fd), 0))
            finally:
                os.close(fd)

    def confine_this_thread(self) -> None:
        """Permanently confine the calling thread and every process that it starts. Other threads are unaffected."""
        _check_errno(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        # With its other capabilities, root could read the gateway's environment or load a kernel module.
        kept = _capabilities() & _FILE_CAPABILITIES
        _check_errno(_libc.capset(_capability_header(), struct.pack("6I", kept, kept, 0, 0, 0, 0)))
        _check_errno(_libc.syscall(_RESTRICT_SELF, self._fd, 0))
        if self._version < NAMED_SOCKETS_VERSION:
            program = _socket_filter(self._version)
            code = ctypes.create_string_buffer(b"".join(program))
            _check_errno(_libc.prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0))


def _capability_header() -> bytes:
    return struct.pack("Ii", _CAPABILITY_VERSION, 0)


def _capabilities() -> int:
    sets = (ctypes.c_uint32 * 6)()
    _check_errno(_libc.capget(_capability_header(), sets))
    return int(sets[0])


def _socket_filter(landlock_version: int) -> list[bytes]:
    """Build a seccomp program that refuses Unix sockets that could connect to a named peer.

    Through Docker's or systemd's socket, a command could run anything outside the sandbox.
    """
    architecture, make_socket, make_pair, truncate = _SYSCALLS[os.uname().machine]
    load, mask, equals, at_least, ret = 0x20, 0x54, 0x15, 0x35, 0x06
    number, own_architecture, first_argument, second_argument = 0, 4, 16, 24

    def step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)

    allow, refuse = step(ret, 0x7FFF0000), step(ret, 0x00050000 | errno.EACCES)

    def when(value: int, *then: bytes, test: int = equals) -> list[bytes]:
        return [step(test, value, 0, len(then)), *then]

    streams_only = [*when(socket.SOCK_STREAM, allow), *when(socket.SOCK_SEQPACKET, allow), refuse]
    return [
        step(load, own_architecture),
        step(equals, architecture, skip_if_true=1),
        refuse,
        step(load, number),
        *when(_FIRST_X32_CALL, refuse, test=at_least),
        *when(_IO_URING_SETUP, refuse),  # io_uring can create sockets without passing this filter
        *(when(truncate, refuse) if landlock_version < TRUNCATE_VERSION else ()),
        *when(make_socket, step(load, first_argument), *when(socket.AF_UNIX, refuse), allow),
        *when(make_pair, step(load, second_argument), step(mask, 0xF), *streams_only),
        allow,
    ]


def _check_errno(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
