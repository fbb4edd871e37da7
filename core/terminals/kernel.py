"""Calls into Linux that Python's standard library does not wrap."""

import ctypes
import os
import socket
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b1011  # CHOWN, DAC_OVERRIDE and FOWNER, which root's `tar` and `cp -p` count on

libc = ctypes.CDLL(None, use_errno=True)


def check_errno(result: int) -> int:
    """Return the result of a C function, or raise its `errno`."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def drop_privileges() -> None:
    """Permanently drop the calling thread's capabilities, but for those on files. Other threads are unaffected.

    With its other capabilities, root could read the gateway's environment or load a kernel module.
    """
    check_errno(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    header, sets = struct.pack("Ii", _CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    check_errno(libc.capget(header, sets))
    kept = sets[0] & _FILE_CAPABILITIES
    check_errno(libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))


def adopt_orphans() -> None:
    """Make this process, instead of init, the new parent of each descendant whose parent exits."""
    check_errno(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def is_permitted(attempt: Callable[[], object]) -> bool:
    """Return whether the host permits something that permanently changes a thread. It is tried in a temporary one."""
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(attempt).result()
        except OSError:
            return False
    return True


def path_of(fd: int) -> str:
    """Return the path of an open file, with no symbolic links in it."""
    return os.readlink(f"/proc/self/fd/{fd}")  # noqa: PTH115


def loopback_socket(family: int) -> socket.socket:
    """Return a TCP socket that can only talk to this machine. Undoing that needs a capability that commands lack."""
    made = socket.socket(family)
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError:
        made.close()
        raise
    return made
