"""Installs a seccomp filter, and receives and answers the system calls that it passes to a supervisor."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import select
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.terminals.confinement.syscall_filter import AT_FDCWD, call_numbers
from core.terminals.kernel import check_errno, libc

MAX_PATH_BYTES = 4096

_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE, _SET_FD, _ADD_AND_SEND, _SYNC_WAKE_UP = 1, 1, 2, 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
# The ways to name one's own folder in /proc, which would lead the supervisor to its own.
_OWN_PROC_FOLDER = re.compile(r"/proc/(self|thread-self)(?=/|$)|/proc(?=/(mounts$|net/))|/dev(?=/fd/)")


def install(program: bytes, *, with_listener: bool) -> int:
    """Permanently filter the calling thread and its children. Returns the listener's descriptor, if one is wanted."""
    code = ctypes.create_string_buffer(program)
    flags = _SPEC_ALLOW | (_NEW_LISTENER | _WAIT_KILLABLE if with_listener else 0)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return check_errno(libc.syscall(call_numbers()["seccomp"], _SET_MODE_FILTER, flags, header))


@dataclass(frozen=True)
class Call:
    """A system call that a confined thread is waiting in, until one of the answering methods is called.

    Other threads of that process keep running, and can change its memory and descriptors after they were read. So a
    call that must be checked is carried out by the supervisor, on its own copy of the arguments.
    """

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @property
    def process(self) -> int:
        return int(proc_fields(f"/proc/{self.thread}/status")["Tgid"])

    def integer(self, index: int) -> int:
        """Return an argument whose C type is `int`."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, index: int, size: int) -> bytes:
        """Return the bytes that an argument points to. There are fewer if the process's memory ends first."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.arguments[index])
        except (OSError, OverflowError):
            raise call_error(errno.EFAULT) from None
        finally:
            os.close(memory)

    def string(self, index: int) -> str:
        return os.fsdecode(self.read(index, MAX_PATH_BYTES).partition(b"\0")[0])

    def descriptor_path(self, fd: int) -> str:
        """Return the path under /proc that leads to one of the process's open files, or to its directory."""
        return f"/proc/{self.thread}/cwd" if fd == AT_FDCWD else f"/proc/{self.thread}/fd/{fd}"

    def descriptor_info(self, fd: int) -> dict[str, str]:
        return proc_fields(f"/proc/{self.thread}/fdinfo/{fd}")

    @contextlib.contextmanager
    def find(self, path: str, folder: int = AT_FDCWD, *, follow: bool = True) -> Iterator[int]:
        """Yield an `O_PATH` descriptor of what a path names for the process. An empty one names `folder` itself."""
        if not path.startswith("/"):
            path, follow = self.descriptor_path(folder) + (path and f"/{path}"), follow or not path
        elif own := _OWN_PROC_FOLDER.match(path):
            thread = f"/task/{self.thread}" if own[1] == "thread-self" else ""
            path = f"/proc/{self.process}{thread}{path[own.end() :]}"
        fd = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            yield fd
        finally:
            os.close(fd)

    def succeed(self, result: int = 0) -> None:
        self._respond(0, 0, result)

    def fail(self, error: int) -> None:
        self._respond(-error, 0)

    def proceed(self) -> None:
        """Let the kernel carry out the call. Use it only where the call is safe whatever its arguments become."""
        self._respond(0, _CONTINUE)

    def return_descriptor(self, fd: int, flags: int) -> int:
        """Give the process a copy of `fd` as the call's result, and return its number. Only `O_CLOEXEC` is used."""
        return self._add_descriptor(_ADD_AND_SEND, fd, 0, flags)

    def replace_descriptor(self, theirs: int, fd: int, flags: int) -> None:
        """Put a copy of `fd` in place of one of the process's descriptors. The call still needs an answer."""
        self._add_descriptor(_SET_FD, fd, theirs, flags)

    def _add_descriptor(self, mode: int, fd: int, theirs: int, flags: int) -> int:
        request = bytearray(struct.pack("QIIII", self.id, mode, fd, theirs, flags & os.O_CLOEXEC))
        added: int = fcntl.ioctl(self.listener, _ADD_FD, request)
        return added

    def _respond(self, error: int, flags: int, result: int = 0) -> None:
        with contextlib.suppress(FileNotFoundError):  # the thread was killed meanwhile
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, result, error, flags))


def receive(listener: int) -> Iterator[Call]:
    """Yield each call that the filter passes on, until the last process under the filter has ended."""
    with contextlib.suppress(OSError):  # since Linux 6.6, the two threads can take turns on one processor
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while not (events := poller.poll()[0][1]) & select.POLLHUP:
        if events & select.POLLIN:
            try:
                data = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
            except (FileNotFoundError, InterruptedError):  # a signal ended the wait, the caller's or ours
                continue
            call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(data)
            yield Call(listener, call_id, thread, _call_names()[number], tuple(arguments))


def call_error(code: int) -> OSError:
    """Return the exception with which a handler makes a call fail."""
    return OSError(code, os.strerror(code))


def proc_fields(path: str) -> dict[str, str]:
    """Parse a file under /proc whose lines are `name: value`."""
    rows = (row.partition(":") for row in os.fsdecode(Path(path).read_bytes()).split("\n"))
    return {name: value.strip() for name, _, value in rows}


@functools.cache
def _call_names() -> dict[int, str]:
    return {number: name for name, number in call_numbers().items()}
