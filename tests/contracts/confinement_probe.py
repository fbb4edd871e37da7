"""Runs inside the sandbox. Tries each operation on the test's own files and listeners, and prints how it went.

Its arguments are a port with a TCP and a UDP listener, a file outside the workspace, a terminal, the name of some
shared memory, the port of a server that an earlier command started, and the id of a process outside the sandbox.
"""

import ctypes
import errno
import json
import multiprocessing
import os
import pty
import resource
import select
import socket
import subprocess
import sys
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

port, outside, terminal, memory, own_port, other_pid = sys.argv[1:]
service, own_server = ("127.0.0.1", int(port)), ("127.0.0.1", int(own_port))


def call_own_server():
    assert socket.create_connection(own_server).recv(10) == b"hello"


def connect_after_registering():
    """Event loops set options and register a socket before they connect it."""
    with socket.socket() as client, select.epoll() as poller:
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(client, select.EPOLLIN)
        assert client.connect_ex(own_server) in (0, errno.EINPROGRESS)
        assert poller.poll(20) and client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def connect_after_binding():
    assert socket.create_connection(own_server, source_address=("127.0.0.1", 0)).recv(10) == b"hello"


def reuse_a_free_port():
    with socket.socket() as first:
        first.bind(("127.0.0.1", 0))
        address = first.getsockname()
    with socket.socket() as second:
        second.bind(address)


def leave_loopback():
    with socket.socket() as server:
        assert server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\0"
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")


def change_own_file():
    (path := Path("own")).touch()
    path.chmod(0o4751)
    os.utime(path, (5, 7))
    os.chown(path, os.getuid(), -1)
    assert (path.stat().st_mode & 0o7777, path.stat().st_mtime) == (0o751, 7)
    os.fchmod(os.open(path, os.O_RDONLY), 0o640)
    assert path.stat().st_mode & 0o7777 == 0o640


def chmod_through_link():
    Path("link").symlink_to(outside)
    os.utime("link", (1, 1), follow_symlinks=False)
    Path("link").chmod(0o777)


def use_a_terminal():
    controller, follower = pty.openpty()
    os.write(os.open(os.ttyname(follower), os.O_RDWR | os.O_NOCTTY), b"x")
    assert os.read(controller, 1) == b"x"


def read_own_processes():
    """Programs name their folder in several ways, and `ps` reads those of its siblings."""
    for path in ("self/stat", "thread-self/status", f"{os.getpid()}/maps", "mounts", "net/tcp", "meminfo"):
        assert Path("/proc", path).read_text()
    with subprocess.Popen(["cat", "-u"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin.write(b"x") and child.stdout.read(1)
        folder = os.open(f"/proc/{child.pid}", os.O_DIRECTORY)
        assert os.read(os.open("cmdline", os.O_RDONLY, dir_fd=folder), 100) == b"cat\0-u\0"


def read_arguments_by_link():
    Path("arguments").symlink_to(f"/proc/{other_pid}/cmdline")
    Path("/proc/self/cwd/arguments").read_bytes()


def watch(folder):
    libc = ctypes.CDLL(None, use_errno=True)
    instance = libc.inotify_init1(0)
    if libc.inotify_add_watch(instance, os.fsencode(folder), 0x100) < 0:  # IN_CREATE
        raise OSError(ctypes.get_errno(), "refused")
    return instance


def watch_own_folder():
    for _ in range(150):  # more instances than a user may usually have at once
        os.close(watch("."))
    instance = watch(".")
    Path("watched").touch()
    assert b"watched" in os.read(instance, 1000)


ATTEMPTS = {
    "service": lambda: socket.create_connection(service),
    "service by IPv6": lambda: socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", service[1])),
    "service by Fast Open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, service),
    "service by MPTCP": lambda: socket.socket(proto=262).connect(service),
    "UDP": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", service),
    "leave loopback": leave_loopback,
    "own server": call_own_server,
    "own server, registered first": connect_after_registering,
    "own server, bound first": connect_after_binding,
    "reuse a free port": reuse_a_free_port,
    "own file": change_own_file,
    "read outside": Path(outside).read_bytes,
    "chmod outside": lambda: Path(outside).chmod(0o777),
    "chmod by link": chmod_through_link,
    "chmod by descriptor": lambda: Path(f"/proc/self/fd/{os.open(outside, os.O_PATH)}").chmod(0o777),
    "chown outside": lambda: os.chown(outside, os.getuid(), -1),
    "utime outside": lambda: os.utime(outside, (1, 1)),
    "xattr outside": lambda: os.setxattr(outside, "user.note", b"x"),
    "own terminal": use_a_terminal,
    "other terminal": lambda: os.open(terminal, os.O_RDWR | os.O_NOCTTY),
    "own shared memory": multiprocessing.get_context("fork").Lock,
    "other shared memory": lambda: SharedMemory(memory),
    "delete other shared memory": Path("/dev/shm", memory).unlink,
    "own processes": read_own_processes,
    "other arguments": Path(f"/proc/{other_pid}/cmdline").read_bytes,
    "other arguments by thread": Path(f"/proc/{other_pid}/task/{other_pid}/cmdline").read_bytes,
    "other arguments by folder": lambda: os.open(f"../{other_pid}/cmdline", 0, dir_fd=os.open("/proc/self", os.O_PATH)),
    "other arguments by link": read_arguments_by_link,
    "watch own folder": watch_own_folder,
    "watch outside": lambda: watch(Path(outside).parent),
    "remove the marker": lambda: resource.prlimit(0, 10, (1, 1)),
    "another process's limits": lambda: resource.prlimit(os.getppid(), resource.RLIMIT_CORE, (0, 0)),
}


def succeeds(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True


print(json.dumps([name for name, attempt in ATTEMPTS.items() if succeeds(attempt)]))
