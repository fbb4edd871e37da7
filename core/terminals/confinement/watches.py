"""Watches files for a confined process, if it may read them.

Landlock does not guard inotify, whose events name each file that is used in a folder.
"""

import contextlib
import ctypes
import errno
import os

from core.terminals.confinement.seccomp import Call, call_error
from core.terminals.kernel import check_errno, libc, path_of
from core.terminals.sandbox import PathPolicy

_IN_DONT_FOLLOW = 0x02000000


class Watches:
    """Answers one command's `inotify_init` and `inotify_add_watch` calls."""

    def __init__(self, policy: PathPolicy) -> None:
        self._policy = policy
        # Our copies of its inotify instances, by process and descriptor. Containers forbid taking a copy later.
        self._held: dict[tuple[int, int], int] = {}

    def create(self, call: Call) -> None:
        flags = call.integer(0) if call.name == "inotify_init1" else 0
        self._release_closed()
        ours = check_errno(libc.inotify_init1(flags | os.O_CLOEXEC))
        try:
            key = call.process, call.return_descriptor(ours, flags)
        except OSError:
            os.close(ours)
            raise
        if key in self._held:
            os.close(self._held[key])
        self._held[key] = ours

    def add(self, call: Call) -> None:
        instance, mask = self._instance(call), call.arguments[2]
        with call.find(call.string(1), follow=not mask & _IN_DONT_FOLLOW) as found:
            path = self._policy.on_host(path_of(found))
            if not self._policy.can_read(path) or self._policy.contains_hidden(path):
                raise call_error(errno.EACCES)
            wanted = ctypes.c_uint32(mask & ~_IN_DONT_FOLLOW)
            call.succeed(check_errno(libc.inotify_add_watch(instance, b"/proc/self/fd/%d" % found, wanted)))

    def close(self) -> None:
        for ours in self._held.values():
            os.close(ours)

    def _instance(self, call: Call) -> int:
        """Return our copy of the call's instance. One that the process inherited has the same descriptor."""
        fd = call.integer(0)
        for key in ((call.process, fd), *reversed(self._held)):
            if key[1] == fd and key in self._held:
                return self._held[key]
        raise call_error(errno.EBADF)

    def _release_closed(self) -> None:
        """Close the copies that their process no longer has, because a user may have only a few instances."""
        for process, fd in list(self._held):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process}/fd/{fd}") == "anon_inode:inotify":  # noqa: PTH115
                    continue
            os.close(self._held.pop((process, fd)))
