"""Changes a file's mode, owner, times or extended attributes for a confined process, if it may write to that file.

Landlock does not guard these changes.
"""

import ctypes
import errno
import os
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager

from core.terminals.confinement.seccomp import Call, call_error
from core.terminals.confinement.syscall_filter import AT_FDCWD
from core.terminals.kernel import check_errno, libc, path_of
from core.terminals.sandbox import DEVICES, PathPolicy

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_MAX_ATTRIBUTE_BYTES = 65536
_TWO_TIMESPECS_BYTES = 32
# The calls that take a folder's descriptor and a path, each with the position of its flags.
_FLAGS_ARGUMENT = {"fchmodat": None, "fchmodat2": 3, "fchownat": 4, "utimensat": 3}


def change_metadata(call: Call, policy: PathPolicy, on_refusal: Callable[[str], object]) -> None:
    # The file is opened first and then checked, so a link cannot be redirected between the check and the change.
    with _find_target(call) as fd:
        path = policy.on_host(path_of(fd))
        is_unnamed = not path.startswith("/") or os.fstat(fd).st_nlink == 0  # such as a pipe or a deleted file
        if is_unnamed or policy.can_change(path):
            _apply(call, f"/proc/self/fd/{fd}", is_folder=stat.S_ISDIR(os.fstat(fd).st_mode))
        elif not (path in DEVICES and call.name == "utimensat"):  # scripts run `touch /dev/null`
            on_refusal(
                "The sandbox stopped a change to the mode, owner or times of a file outside the workspace. To ask an"
                ' admin, run the command with access=["write:PATH"].'
            )
            raise call_error(errno.EPERM)
    call.succeed()


def _find_target(call: Call) -> AbstractContextManager[int]:
    """Open the file that the call names, as its process would find it."""
    folder, path, flags = AT_FDCWD, "", 0
    if call.name in _FLAGS_ARGUMENT:
        folder, position = call.integer(0), _FLAGS_ARGUMENT[call.name]
        if call.arguments[1]:
            path, flags = call.string(1), call.integer(position) if position else 0
        else:
            flags = _AT_EMPTY_PATH
    elif call.name.startswith("f"):
        folder, flags = call.integer(0), _AT_EMPTY_PATH
    else:
        path, flags = call.string(0), _AT_SYMLINK_NOFOLLOW if call.name.startswith("l") else 0
    if not (path or flags & _AT_EMPTY_PATH):
        raise call_error(errno.ENOENT)
    return call.find(path, folder, follow=not flags & _AT_SYMLINK_NOFOLLOW)


def _apply(call: Call, target: str, *, is_folder: bool) -> None:
    first = 2 if call.name in _FLAGS_ARGUMENT else 1  # the first argument after those that name the file
    if "chmod" in call.name:
        # A set-user-id program would give the gateway's account to whoever runs it.
        os.chmod(target, call.arguments[first] & (0o7777 if is_folder else 0o1777))  # noqa: PTH101
    elif "chown" in call.name:
        check_errno(libc.chown(target.encode(), *map(ctypes.c_uint32, call.arguments[first : first + 2])))
    elif "removexattr" in call.name:
        os.removexattr(target, call.string(1))
    elif "setxattr" in call.name:
        if (size := call.arguments[3]) > _MAX_ATTRIBUTE_BYTES:
            raise call_error(errno.E2BIG)
        os.setxattr(target, call.string(1), call.read(2, size), call.integer(4))
    else:
        times = call.read(2, _TWO_TIMESPECS_BYTES).ljust(_TWO_TIMESPECS_BYTES, b"\xff") if call.arguments[2] else None
        check_errno(libc.utimensat(AT_FDCWD, target.encode(), times, 0))
