"""Gives a confined process its own /tmp, and a /proc without other programs, where the gateway may mount."""

import contextlib
import functools
import os

from core.terminals.kernel import check_errno, is_permitted, libc

_CLONE_NEWNS = 0x20000
_MS_NOSUID_NODEV_NOEXEC, _MS_BIND, _MS_REC, _MS_SLAVE = 0b1110, 1 << 12, 1 << 14, 1 << 19


@functools.cache
def can_mount() -> bool:
    """Whether this process may make a mount namespace. Root may, except in a default container or a hardened unit."""
    return os.geteuid() == 0 and is_permitted(_enter_namespace)


def isolate_this_thread(private_tmp: str) -> None:
    """Give the calling thread and its children mounts of their own. /tmp is left as it is if no folder is given."""
    _enter_namespace()
    with contextlib.suppress(OSError):  # refused where a container has masked parts of /proc
        check_errno(libc.mount(b"proc", b"/proc", b"proc", _MS_NOSUID_NODEV_NOEXEC, b"hidepid=ptraceable"))
    if private_tmp:
        folder = os.open(private_tmp, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)  # a command could make it a link
        try:
            check_errno(libc.mount(b"/proc/self/fd/%d" % folder, b"/tmp", None, _MS_BIND, None))
        finally:
            os.close(folder)


def _enter_namespace() -> None:
    check_errno(libc.unshare(_CLONE_NEWNS))
    check_errno(libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))  # so that no mount spreads to the host
