"""Manages the connections to MCP servers.

A server is connected when its tools are first searched for. Only a call that names the server waits for it.
"""

from __future__ import annotations

import asyncio
import importlib
import logging
import re
import time
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.services import Services
from core.settings.profiles import Profile
from core.storage.tasks import Tasks, wait_for_event

if TYPE_CHECKING:
    from core.tools.tool import Tool

log = logging.getLogger(__name__)

RETRY_SECONDS = 60  # the cooldown after a failure, unless a call asks for the server by name


class McpConnection:
    """One profile's connection to one MCP server, with its current tools or the reason that it has none."""

    def __init__(self, services: Services, tasks: Tasks, profile: Profile, name: str) -> None:
        self.services, self.profile, self.name = services, profile, name
        self.settings = profile.settings.mcp_servers[name]
        self.prefix = f"mcp__{sanitize_name(name)}__"
        self.tools: dict[str, Tool] = {}
        self.error = ""
        self._is_probing = False  # the caller of `probe` reports a failure, so it is not logged
        self._tasks = tasks
        self._task: asyncio.Task[None] | None = None
        self._connect_done = asyncio.Event()
        self._retry_at = 0.0

    @property
    def status(self) -> str:
        if not self._connect_done.is_set():
            return "still connecting; name it in the query to wait for it"
        return self.error or f"{len(self.tools)} tools"

    def start(self, *, ignore_cooldown: bool = False) -> None:
        """Start connecting in the background, unless there is a connection already or one failed recently."""
        if self._task is None and (ignore_cooldown or time.monotonic() >= self._retry_at):
            self.error, self._connect_done = "", asyncio.Event()
            self._task = self._tasks.start(self._run_connection())

    def stop(self, reason: str) -> None:
        task, self._task = self._task, None
        self.tools, self.error = {}, self.services.secrets.mask(reason)
        self._connect_done.set()
        if task and task is not asyncio.current_task():
            task.cancel()

    def set_tools(self, tools: dict[str, Tool]) -> None:
        self.tools = tools
        self._connect_done.set()

    async def try_connect(self) -> None:
        """Connect, and wait until that has succeeded or failed. A failure is left in `error`."""
        self.start(ignore_cooldown=True)
        if not await wait_for_event(self._connect_done, self.settings.connect_timeout):
            self._fail(f"it did not answer within {self.settings.connect_timeout:g} s")

    async def probe(self) -> None:
        """Like `try_connect`, but without logging a failure."""
        self._is_probing = True
        try:
            await self.try_connect()
        finally:
            self._is_probing = False

    async def ensure_connected(self) -> None:
        """Like `try_connect`, but raise `UserError` on failure."""
        await self.try_connect()
        if self.error:
            raise UserError("The MCP server {name} is not available: {cause}", name=self.name, cause=self.error)

    async def _run_connection(self) -> None:
        try:
            # The SDK takes about a second to import.
            session = await asyncio.to_thread(importlib.import_module, "core.tools.mcp.session")
            await session.run_session(self)
        except Exception as error:
            if self._task is asyncio.current_task():
                self._fail(error_message(error))

    def _fail(self, cause: str) -> None:
        if not self._is_probing:
            log.warning("The MCP server %s is not available: %s", self.name, cause)
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self.stop(cause)


class McpConnections:
    """The MCP connections of all profiles."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self._servers: dict[tuple[str, str], McpConnection] = {}

    def get(self, profile: Profile, name: str) -> McpConnection:
        if (key := (profile.name, name)) not in self._servers:
            self._servers[key] = McpConnection(self._services, self._tasks, profile, name)
        return self._servers[key]

    def disconnect_stale(self, profile: Profile, *, everything: bool = False) -> None:
        """Disconnect the profile's servers whose settings were changed or removed. `everything` disconnects all."""
        for (owner, name), server in list(self._servers.items()):
            if owner == profile.name and (everything or profile.settings.mcp_servers.get(name) != server.settings):
                self._servers.pop((owner, name)).stop("it was disconnected")

    async def connect(self, profile: Profile, *names: str) -> list[McpConnection]:
        """Try to connect to the named servers, or to all that are enabled, and wait for the results."""
        self.disconnect_stale(profile)
        enabled = [name for name, settings in profile.settings.mcp_servers.items() if settings.enabled]
        servers = [self.get(profile, name) for name in names or enabled]
        await asyncio.gather(*(server.probe() for server in servers))
        return servers

    async def check(self, profile: Profile) -> list[tuple[bool, str]]:
        """Connect to each enabled server, and return whether it works with a line that describes it."""
        return [
            (not server.error, f"MCP server {server.name}: {server.status}") for server in await self.connect(profile)
        ]

    async def close(self) -> None:
        for server in self._servers.values():
            server.stop("it was disconnected")
        await self._tasks.join()


def sanitize_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def error_message(error: BaseException) -> str:
    """Return an error's message, using the first error inside an exception group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
