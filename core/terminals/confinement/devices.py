"""Opens pseudo-terminals, shared memory and the files of `proc_files` for a confined process.

Landlock could only grant all of /dev/pts or /dev/shm, where the terminals and memory of the user's other programs are
too. So neither is readable, and the supervisor opens those entries that the command itself has made.
"""

import contextlib
import errno
import os
import re
import stat
from pathlib import Path

from core.terminals.confinement.proc_files import open_proc_file
from core.terminals.confinement.seccomp import Call, call_error
from core.terminals.confinement.syscall_filter import AT_FDCWD

_TERMINAL = re.compile(r"/dev/pts/(\d+)")
_SHARED_MEMORY = re.compile(r"/dev/shm/[^/]+")
_PASSED_FLAGS = os.O_NONBLOCK | os.O_APPEND


class Devices:
    """Answers one command's calls that may concern a pseudo-terminal, shared memory or /proc."""

    def __init__(self) -> None:
        self._shared_memory: set[int] = set()  # the inodes of the files that it has created

    def open(self, call: Call) -> None:
        first = 1 if call.name == "openat" else 0
        if not (flags := call.integer(first + 1)) & os.O_ACCMODE:
            _open_for_reading(call, first, flags)
            return
        path = call.string(first)
        if (terminal := _TERMINAL.fullmatch(path)) and terminal[1] in _own_terminals(call):
            _return_terminal(call, terminal[1], flags)
        elif _SHARED_MEMORY.fullmatch(path):
            _return_and_close(call, self._open_shared_memory(path, flags), flags)
        else:
            call.proceed()  # Landlock checks the path

    def open_peer(self, call: Call) -> None:
        """Open the other end of a pseudo-terminal, as `openpty` asks."""
        if (number := call.descriptor_info(call.integer(0)).get("tty-index")) is None:
            raise call_error(errno.ENOTTY)
        _return_terminal(call, number, call.integer(2))

    def unlink(self, call: Call) -> None:
        path = call.string(1 if call.name == "unlinkat" else 0)
        if _SHARED_MEMORY.fullmatch(path) and os.lstat(path).st_ino in self._shared_memory:
            Path(path).unlink()
            call.succeed()
        else:
            call.proceed()

    def close(self) -> None:
        """Delete the shared memory that the command has left behind."""
        if self._shared_memory:
            with contextlib.suppress(OSError), os.scandir("/dev/shm") as entries:
                for entry in entries:
                    if entry.inode() in self._shared_memory:
                        Path(entry).unlink(missing_ok=True)

    def _open_shared_memory(self, path: str, flags: int) -> int:
        if flags & os.O_CREAT:
            try:
                fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
            else:
                self._shared_memory.add(os.fstat(fd).st_ino)
                return fd
        found = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            status = os.fstat(found)
            if not (stat.S_ISREG(status.st_mode) and status.st_ino in self._shared_memory):
                raise call_error(errno.EACCES)
            return os.open(f"/proc/self/fd/{found}", os.O_RDWR | flags & os.O_TRUNC)
        finally:
            os.close(found)


def _open_for_reading(call: Call, path_argument: int, flags: int) -> None:
    """Answer the usual call to read a file, which comes here only in case it is in /proc."""
    fd = None
    with contextlib.suppress(OSError):  # the kernel then gives the process its own error
        fd = open_proc_file(call, call.integer(0) if path_argument else AT_FDCWD, call.string(path_argument))
    if fd is None:
        call.proceed()
    else:
        _return_and_close(call, fd, flags)


def _own_terminals(call: Call) -> set[str | None]:
    """Return the numbers of the pseudo-terminals whose controlling end the process has open."""
    numbers = set()
    for entry in Path(f"/proc/{call.thread}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            numbers.add(call.descriptor_info(int(entry.name)).get("tty-index"))
    return numbers


def _return_terminal(call: Call, number: str, flags: int) -> None:
    _return_and_close(call, os.open(f"/dev/pts/{number}", os.O_RDWR | os.O_NOCTTY | flags & _PASSED_FLAGS), flags)


def _return_and_close(call: Call, fd: int, flags: int) -> None:
    try:
        call.return_descriptor(fd, flags)
    finally:
        os.close(fd)
