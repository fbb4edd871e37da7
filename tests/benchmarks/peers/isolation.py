"""Moves the run into Linux namespaces where loopback is the only network and no process outlives it."""

from __future__ import annotations

import fcntl
import os
import resource
import socket
import struct
import sys

import psutil

_INSIDE = "BENCHMARK_ISOLATED"
_SIOCSIFFLAGS = 0x8914
_UP_LOOPBACK_RUNNING = 0x1 | 0x8 | 0x40


def isolate() -> None:
    """Restart this program under `unshare`. Returns only on the inside."""
    if _INSIDE not in os.environ:
        as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *as_user, "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], os.environ | {_INSIDE: "1"})
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
        raise SystemExit("A network other than loopback is reachable; no gateway was started.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
