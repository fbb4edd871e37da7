"""The network of a confined process: the proxy, its audience's own servers, and the local services it was granted.

The supervisor creates each TCP socket, tied to the loopback device, so a server accepts no connection from another
machine whatever address it binds. The supervisor also makes each connection, so the address cannot be swapped after
it was checked.
"""

import errno
import ipaddress
import itertools
import os
import select
import socket
import struct
from collections.abc import Callable
from pathlib import Path

from core.terminals import landlock
from core.terminals.confinement.seccomp import Call, call_error
from core.terminals.kernel import loopback_socket
from core.terminals.machine import PROXY_PORT, ConnectionHandler
from core.terminals.sandbox import Sandbox

MAX_HELD_SOCKETS = 16
CONNECT_SECONDS = 5
_LISTENING = "0A"  # the state's code in /proc/net/tcp

Address = tuple[str, int]


class Sockets:
    """Answers one command's `socket`, `bind`, `listen` and `connect` calls."""

    def __init__(
        self,
        sandbox: Sandbox,
        on_connection: ConnectionHandler | None,
        on_refusal: Callable[[str], object],
        is_own_server: Callable[[int], bool],  # given a listening socket's inode
    ) -> None:
        self._sandbox, self._is_own_server = sandbox, is_own_server
        self._on_connection, self._on_refusal = on_connection, on_refusal
        self.servers: set[int] = set()  # the inodes of the sockets that this command has listened on
        # Our copies of its unused sockets, by inode. Containers and systemd forbid taking a copy later.
        self._held: dict[int, socket.socket] = {}

    def create(self, call: Call) -> None:
        made, flags = loopback_socket(call.integer(0)), call.integer(1)
        self._held[os.fstat(made.fileno()).st_ino] = made
        if len(self._held) > MAX_HELD_SOCKETS:
            self._held.pop(next(iter(self._held))).close()
        os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
        call.return_descriptor(made.fileno(), flags)

    def bind_or_listen(self, call: Call) -> None:
        inode = _inode(call)
        if held := self._held.pop(inode, None):
            held.close()  # or the port would stay in use after the process has closed its socket
        if call.name == "listen":
            self.servers.add(inode)
        call.proceed()

    def connect(self, call: Call) -> None:
        family, address = _parse_address(call.read(1, max(0, min(call.integer(2), 128))))
        if address and address[1] == PROXY_PORT and _ip(address).is_loopback and self._on_connection:
            self._connect_to_proxy(call, family, self._on_connection)
        elif self._sandbox.open_network:
            call.proceed()
        elif address:
            self._check(address)
            with self._take_socket(call, family) as ours:
                _connect(ours, address)
            call.succeed()
        elif landlock.version() >= landlock.TCP_VERSION:
            call.proceed()  # Landlock checks a Unix socket's path, and refuses a TCP address that was swapped in
        else:
            call.fail(errno.EACCES)

    def close(self) -> None:
        for held in self._held.values():
            held.close()

    def _check(self, address: Address) -> None:
        host, port = _ip(address), address[1]
        if not (host.is_loopback or host.is_unspecified):
            self._on_refusal(
                f"The sandbox stopped a direct connection to {host} port {port}. Other hosts are reached only through"
                " the proxy in $HTTPS_PROXY. For a program that cannot use one, ask an admin with unsandboxed=true."
            )
            raise call_error(errno.EACCES)
        if port in self._sandbox.ports:
            return
        if not (listeners := _listeners(port)):
            raise call_error(errno.ECONNREFUSED)
        if not all(map(self._is_own_server, listeners)):
            self._on_refusal(
                f"The sandbox stopped a connection to port {port}, a service on this machine that your commands did not"
                f' start. To ask an admin, run the command with access=["service:{port}"].'
            )
            raise call_error(errno.EACCES)

    def _connect_to_proxy(self, call: Call, family: int, hand_over: ConnectionHandler) -> None:
        """Connect the process to a listener that exists only for this connection, and hand over the other end."""
        with socket.create_server(("127.0.0.1", 0)) as listener, self._take_socket(call, family) as ours:
            listener.settimeout(CONNECT_SECONDS)
            host = "127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1"
            _connect(ours, (host, listener.getsockname()[1]))
            accepted, peer = listener.accept()
            if peer[1] != ours.getsockname()[1]:  # another program on this machine got in first
                accepted.close()
                raise call_error(errno.ECONNRESET)
        hand_over(accepted)
        call.succeed()

    def _take_socket(self, call: Call, family: int) -> socket.socket:
        """Return our copy of the call's socket. If none was kept, a new socket takes its place in the process."""
        if held := self._held.pop(_inode(call), None):
            return held
        flags, made = int(call.descriptor_info(call.integer(0))["flags"], 8), loopback_socket(family)
        try:
            os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
            call.replace_descriptor(call.integer(0), made.fileno(), flags)
        except OSError:
            made.close()
            raise
        return made


def _inode(call: Call) -> int:
    return Path(call.descriptor_path(call.integer(0))).stat().st_ino


def _parse_address(data: bytes) -> tuple[int, Address | None]:
    """Return the family of a `sockaddr`, and its host and port if it is an internet address."""
    (family,) = struct.unpack_from("H", data)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return family, None
    port, host = struct.unpack_from("!2xH4s" if family == socket.AF_INET else "!2xH4x16s", data)
    return family, (socket.inet_ntop(family, host), port)


def _ip(address: Address) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    host = ipaddress.ip_address(address[0])
    return (host.version == 6 and host.ipv4_mapped) or host


def _connect(ours: socket.socket, address: Address) -> None:
    """Connect, and wait for the result even if the process made the socket non-blocking."""
    error = ours.connect_ex(address)
    if error == errno.EINPROGRESS:
        poller = select.poll()
        poller.register(ours, select.POLLOUT)
        if poller.poll(CONNECT_SECONDS * 1000):
            error = ours.connect_ex(address)
    if error:
        raise call_error(error)


def _listeners(port: int) -> list[int]:
    """Return the inodes of this machine's sockets that listen on a port, at any address."""
    found = []
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        with table.open() as file:
            rows = map(str.split, itertools.islice(file, 1, None))
            listening = itertools.takewhile(lambda row: row[3] == _LISTENING, rows)  # the kernel lists these first
            found += [int(row[9]) for row in listening if row[1].endswith(f":{port:04X}")]
    return found
