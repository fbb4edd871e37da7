"""Landlock, the part of Linux that limits which files a process can use."""

import contextlib
import functools
import os
import stat
import struct
import sys
from collections.abc import Iterable
from enum import IntFlag
from typing import Self

from core.terminals.kernel import check_errno, libc, path_of

# The version of Landlock that first has each feature.
MIN_VERSION = 2  # before it, a confined program cannot move a file to another folder
TRUNCATE_VERSION = 3
TCP_VERSION = 4
SCOPES_VERSION = 6
NAMED_SOCKETS_VERSION = 9

NO_SANDBOX = (
    "There is no sandbox: it needs Linux 5.19 with Landlock enabled, on x86-64 or ARM64. Members get no shell, and"
    " every command of an admin's asks. The docker backend works without it."
)


_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)
_CONNECT_TCP = 0b10
_SCOPE_SOCKETS_AND_SIGNALS = 0b11


class FileAccess(IntFlag):
    """Landlock's file access rights."""

    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE = 0b11 << 4
    MAKE_FILE = 1 << 8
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
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):  # the seccomp filter knows these
        return 0
    found: int = libc.syscall(_CREATE_RULESET, None, 0, 1)
    return found if found >= MIN_VERSION else 0


class Ruleset:
    """A Landlock ruleset. It denies all file access that `allow` has not granted.

    Close it soon: a rule keeps its file's disk space in use, even after the file is deleted.
    """

    def __init__(self, *, refuse_tcp: bool) -> None:
        found = version()
        handled = FileAccess.READ | FileAccess.WRITE | FileAccess.MAKE_DEVICE
        if found < TRUNCATE_VERSION:
            handled ^= FileAccess.TRUNCATE
        if found < NAMED_SOCKETS_VERSION:
            handled ^= FileAccess.CONNECT
        self._on_folders, self._on_files = handled.value, (handled & FileAccess.OF_A_FILE).value
        network = _CONNECT_TCP if refuse_tcp and found >= TCP_VERSION else 0
        scopes = _SCOPE_SOCKETS_AND_SIGNALS if found >= SCOPES_VERSION else 0
        attributes = struct.pack("QQQ", handled, network, scopes)
        self._fd = check_errno(libc.syscall(_CREATE_RULESET, attributes, len(attributes), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        os.close(self._fd)

    def allow(self, path: str, access: FileAccess) -> None:
        """Grant access to whatever is now at or under `path`. A path that goes through a link grants nothing."""
        with contextlib.suppress(*_OUT_OF_REACH):
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                if path_of(fd) == path:
                    self._add_rule(fd, access.value, is_folder=stat.S_ISDIR(os.fstat(fd).st_mode))
            finally:
                os.close(fd)

    def allow_entries(self, folder: str, entries: Iterable[os.DirEntry[str]], access: FileAccess) -> None:
        """Like `allow` for each of these entries of a folder, but quicker."""
        with contextlib.suppress(*_OUT_OF_REACH):
            parent, rights = os.open(folder, os.O_PATH | os.O_NOFOLLOW), access.value
            try:
                for entry in entries if path_of(parent) == folder else ():
                    is_folder = entry.is_dir(follow_symlinks=False)
                    flags = os.O_PATH | os.O_NOFOLLOW | (os.O_DIRECTORY if is_folder else 0)
                    try:
                        fd = os.open(entry.name, flags, dir_fd=parent)
                    except _OUT_OF_REACH:
                        continue
                    try:
                        self._add_rule(fd, rights, is_folder=is_folder)
                    finally:
                        os.close(fd)
            finally:
                os.close(parent)

    def _add_rule(self, fd: int, rights: int, *, is_folder: bool) -> None:
        if rights := rights & (self._on_folders if is_folder else self._on_files):
            check_errno(libc.syscall(_ADD_RULE, self._fd, 1, struct.pack("=Qi", rights, fd), 0))

    def confine_this_thread(self) -> None:
        """Permanently confine the calling thread and every process that it starts. It must have dropped privileges."""
        check_errno(libc.syscall(_RESTRICT_SELF, self._fd, 0))
