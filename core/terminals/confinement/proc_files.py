"""Keeps other programs' folders in /proc from a confined process. They show each program's arguments.

A /proc that is mounted with `hidepid` does that by itself. Elsewhere Landlock cannot tell one process's folder from
another's, because its rules name folders that already exist. So it grants no file in /proc, and the supervisor opens
those that describe the machine or one of the command's own processes.
"""

import os
import re
import resource
from pathlib import Path

from core.terminals.confinement.seccomp import Call
from core.terminals.confinement.syscall_filter import MARKER_LIMIT
from core.terminals.kernel import path_of

_PROC_FILE = re.compile(r"/proc/(?:(\d+)/)?")
_LINKS_INTO_PROC = ("/etc/mtab",)


def hides_processes() -> bool:
    """Whether the calling thread's /proc shows a process only those that it may trace: under Landlock, its own."""
    mounted = re.findall(r"^\S+ /proc proc (\S+)", Path("/proc/thread-self/mounts").read_text(errors="replace"), re.M)
    options = dict(option.partition("=")[::2] for option in "".join(mounted[-1:]).split(","))
    is_exempt = int(options.get("gid", 0)) in (os.getegid(), *os.getgroups())  # from the weaker modes
    return options.get("hidepid") == "ptraceable" or ("hidepid" in options and not is_exempt)


def open_proc_file(call: Call, folder: int, path: str) -> int | None:
    """Open a file in /proc for reading, if the path names one that the command may read."""
    if path in _LINKS_INTO_PROC:
        path = str(Path(path).parent / Path(path).readlink())
    elif not path.startswith("/"):
        path = f"{os.readlink(call.descriptor_path(folder)).rstrip('/')}/{path}"  # noqa: PTH115
    if not (path := os.path.normpath(path)).startswith("/proc/"):
        return None
    # The file is opened first and then checked, so it does not matter which links the path goes through.
    with call.find(path) as found:
        if (match := _PROC_FILE.match(path_of(found))) and (not match[1] or _is_own(int(match[1]), found, call)):
            return os.open(f"/proc/self/fd/{found}", os.O_RDONLY | os.O_NONBLOCK)
    return None


def _is_own(pid: int, found: int, call: Call) -> bool:
    """Whether a file in that process's folder is the command's. A container's /proc numbers other processes."""
    is_our_proc = os.fstat(found).st_dev == Path("/proc").stat().st_dev
    return is_our_proc and resource.prlimit(pid, MARKER_LIMIT) == resource.prlimit(call.thread, MARKER_LIMIT)
