"""Runs inside the sandbox. Tries each operation on the test's own files and listeners, and prints how it went.

Its arguments are a port with a TCP and a UDP listener, a file outside the workspace, a terminal, the name of some
shared memory, and the port of a server that an earlier command started.
"""

import errno
import json
import multiprocessing
import os
import pty
import resource
import select
import socket
import sys
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

port, outside, terminal, memory, own_port = sys.argv[1:]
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
