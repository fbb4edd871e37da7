"""Carries connections from a container that has no network to the gateway's proxy, through a mounted Unix socket."""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from core.base.home import Home
from core.base.hosts import Endpoint
from core.storage.tasks import Tasks, retry_storage, wait_for_event
from core.terminals.machine import PROXY_PORT, ConnectionHandler, ProcessSpec
from core.terminals.output import OutputBuffer

log = logging.getLogger(__name__)

CONTAINER_FOLDER = "/run/talaria"
MAX_COMMANDS = 1000  # the most recent users keep their way out
START_TIMEOUT_SECONDS = 30
# Given as the proxy where the relay cannot run, so that a program's own error tells the model why.
_NO_RELAY = Endpoint("no-network-because-the-image-has-no-python3.invalid", PROXY_PORT)

# Runs in the container. Each command is given a loopback address of its own for the proxy, and the relay starts each
# connection with the address that was dialled.
_SCRIPT = """
import socket, sys, threading

def copy(source, to):
    try:
        for data in iter(lambda: source.recv(262144), b""):
            to.sendall(data)
        to.shutdown(socket.SHUT_WR)
    except OSError:
        pass

def relay(client):
    with client, socket.socket(socket.AF_UNIX) as gateway:
        gateway.connect(sys.argv[1])
        gateway.sendall(socket.inet_aton(client.getsockname()[0]))
        threading.Thread(target=copy, args=(client, gateway), daemon=True).start()
        copy(gateway, client)
        client.shutdown(socket.SHUT_RD)

listener = socket.socket()
listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
listener.bind(("", int(sys.argv[2])))
listener.listen(256)
print("ready", flush=True)
while True:
    threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()
"""


class ProxyRelay:
    """One container's way to the proxy. The container's image must have `python3`."""

    def __init__(self, home: Home, execute: Callable[[ProcessSpec], Awaitable[int]]) -> None:
        self._folder = home.root / "run" / "containers" / os.urandom(6).hex()
        self._execute = execute
        self._handlers: dict[bytes, ConnectionHandler] = {}
        self._tasks = Tasks()
        self._process: asyncio.Task[None] | None = None
        self._started = asyncio.Event()
        self._can_run = True

    @property
    def mount(self) -> str:
        return f"{self._folder}:{CONTAINER_FOLDER}:ro"

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Listen for as long as the container runs."""
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir()
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                _listen(listener, self._folder / "proxy.sock")
                self._tasks.start(self._accept_connections(listener))
                yield
            finally:
                await self._tasks.cancel()
                self._handlers.clear()
                self._can_run = True
                shutil.rmtree(self._folder)

    async def attach(self, on_connection: ConnectionHandler, bundle: Path) -> tuple[Endpoint, str]:
        """Return the address whose connections go to `on_connection`, and the bundle's path in the container."""
        if not (copy := self._folder / "ca.pem").exists():
            shutil.copyfile(bundle, copy)
            copy.chmod(0o644)
        if self._can_run and (self._process is None or self._process.done()):
            self._started = asyncio.Event()
            self._process = self._tasks.start(self._run_in_container(self._started))
        await wait_for_event(self._started, START_TIMEOUT_SECONDS)
        if not self._can_run:
            return _NO_RELAY, f"{CONTAINER_FOLDER}/ca.pem"
        address = bytes((127, *(byte % 254 + 1 for byte in os.urandom(3))))
        self._handlers[address] = on_connection
        if len(self._handlers) > MAX_COMMANDS:
            del self._handlers[next(iter(self._handlers))]
        return Endpoint(socket.inet_ntoa(address), PROXY_PORT), f"{CONTAINER_FOLDER}/ca.pem"

    async def _run_in_container(self, started: asyncio.Event) -> None:
        argv = ("python3", "-I", "-c", _SCRIPT, f"{CONTAINER_FOLDER}/proxy.sock", str(PROXY_PORT))
        errors = OutputBuffer(500)
        try:
            await self._execute(ProcessSpec(argv, lambda _: started.set(), errors.add))
            if not started.is_set():
                self._can_run = False
                log.warning("The container has no network, because python3 failed there: %s", errors.text().strip())
        finally:
            started.set()

    async def _accept_connections(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            connected, _ = await retry_storage(lambda: loop.sock_accept(listener))  # waits for a free descriptor
            address = b""
            # One at a time, so that a container cannot use up the gateway's descriptors with silent connections.
            with contextlib.suppress(OSError):
                async with asyncio.timeout(1):
                    address = await loop.sock_recv(connected, 4)
            if handler := self._handlers.pop(address, None):
                self._handlers[address] = handler
                handler(connected)
            else:
                connected.close()


def _listen(listener: socket.socket, path: Path) -> None:
    """Listen for any user of the container. Binding goes through the folder, as an address holds only 108 bytes."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    path.parent.chmod(0o755)
    path.chmod(0o666)
    listener.listen(256)
    listener.setblocking(False)
