"""Manages the connections to MCP servers.

A server is connected when its tools are first searched for. Only a call that names the server waits for it. A
server that takes a sign-in has one connection for each.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import logging
import re
import time
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.platforms.audience import TEAM, TERMINAL, Audience
from core.services import Services
from core.settings.profiles import Profile
from core.storage.tasks import KeyedLocks, Tasks, wait_for_event
from core.tools.mcp import sign_ins
from core.tools.mcp.sign_ins import SignIn

if TYPE_CHECKING:
    from core.tools.tool import Tool

log = logging.getLogger(__name__)

RETRY_SECONDS = 60  # the cooldown after a failure, unless a call asks for the server by name
IDLE_SECONDS = 900  # after this long unused, the connection of a person's sign-in is closed


class McpConnection:
    """One profile's connection to one MCP server, with its current tools or the reason that it has none."""

    def __init__(self, services: Services, tasks: Tasks, profile: Profile, name: str, owner: Audience) -> None:
        self.services, self.profile, self.name = services, profile, name
        self.settings = profile.settings.mcp_servers[name]
        self.prefix = f"mcp__{sanitize_name(name)}__"
        self.tools: dict[str, Tool] = {}
        self.instructions = ""  # the server's, for the model
        self.error = ""
        self.sign_in = SignIn(owner, name, self.settings.url)
        self.is_signed_in = False
        self.needs_sign_in = False
        self.challenge = ""  # JSON: the `WWW-Authenticate` header of the last refusal
        self._open_calls = 0
        self._used_at = time.monotonic()
        self._is_probing = False  # the caller of `probe` reports a failure, so it is not logged
        self._tasks = tasks
        self._task: asyncio.Task[None] | None = None
        self._connect_done = asyncio.Event()
        self._retry_at = 0.0

    @property
    def is_personal(self) -> bool:
        return self.sign_in.owner.is_person

    @property
    def is_idle(self) -> bool:
        return not self._open_calls and time.monotonic() - self._used_at > IDLE_SECONDS

    @property
    def sign_in_hint(self) -> str:
        """What the model must do when the server wants a sign-in."""
        return f'It needs a sign-in: call mcp_sign_in with {{"server": "{self.name}"}}.'

    @property
    def status(self) -> str:
        if not self._connect_done.is_set():
            return "still connecting; name it in the query to wait for it"
        return self.error or f"{len(self.tools)} tools"

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._open_calls += 1
        try:
            yield
        finally:
            self._open_calls -= 1
            self._used_at = time.monotonic()

    def start(self, *, ignore_cooldown: bool = False) -> None:
        """Start connecting in the background, unless there is a connection already or one failed recently."""
        if self._task is None and (ignore_cooldown or time.monotonic() >= self._retry_at):
            self.error, self._connect_done = "", asyncio.Event()
            self.needs_sign_in, self._used_at = False, time.monotonic()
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
        if self.error and self.needs_sign_in:
            raise UserError("The MCP server {name} is not available: {cause}", name=self.name, cause=self.sign_in_hint)
        if self.error:
            raise UserError("The MCP server {name} is not available: {cause}", name=self.name, cause=self.error)

    async def _run_connection(self) -> None:
        try:
            await (await load_sdk()).run_session(self)
        except Exception as error:
            if self._task is asyncio.current_task():
                self._fail(error_message(error))

    def _fail(self, cause: str) -> None:
        if self.needs_sign_in:
            self.stop(f"it needs a sign-in. Run: mcp login {self.name}")
            return
        if not self._is_probing:
            log.warning("The MCP server %s is not available: %s", self.name, cause)
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self.stop(cause)


class McpConnections:
    """The MCP connections of all profiles."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self._servers: dict[tuple[str, str, Audience], McpConnection] = {}
        self.question_locks = KeyedLocks()  # by run, so that a typed answer has only one question that it can be for

    def get(self, profile: Profile, name: str, owner: Audience = TEAM) -> McpConnection:
        """Return the connection for an owner's sign-in. A server that takes none has only the team's."""
        if (key := (profile.name, name, owner)) not in self._servers:
            self._servers[key] = McpConnection(self._services, self._tasks, profile, name, owner)
        return self._servers[key]

    async def get_for(self, profile: Profile, name: str, person: str, audience: Audience) -> McpConnection:
        """Return the connection that serves a person in an audience."""
        settings = profile.settings.mcp_servers[name]
        if not settings.uses_oauth:
            return self.get(profile, name)
        owner = await self._services.db.read(lambda tx: sign_ins.find_owner(tx, name, settings.url, person, audience))
        server = self.get(profile, name, owner or Audience.person(person))
        if server.is_signed_in != (owner is not None):
            server.is_signed_in = owner is not None
            server.stop("it was disconnected")  # what a server offers depends on who asks
        return server

    def disconnect_stale(self, profile: Profile, *, everything: bool = False) -> None:
        """Disconnect the profile's servers whose settings were changed or removed, and people's idle connections."""
        for key, server in list(self._servers.items()):
            if server.profile.name != profile.name:
                continue
            if everything or profile.settings.mcp_servers.get(server.name) != server.settings:
                self._servers.pop(key).stop("it was disconnected")
            elif server.is_personal and server.is_idle:
                server.stop("it was disconnected")

    async def connect(self, profile: Profile, person: str, audience: Audience, *names: str) -> list[McpConnection]:
        """Try to connect to the named servers, or to all that are enabled, and wait for the results."""
        self.disconnect_stale(profile)
        enabled = [name for name, settings in profile.settings.mcp_servers.items() if settings.enabled]
        servers = [await self.get_for(profile, name, person, audience) for name in names or enabled]
        await asyncio.gather(*(server.probe() for server in servers))
        return servers

    async def check(self, profile: Profile) -> list[tuple[bool, str]]:
        """Connect to each enabled server, and return whether it works with a line that describes it.

        A server that wants a personal sign-in works, because the terminal's user need not have one.
        """
        return [
            (
                not server.error or (server.needs_sign_in and server.is_personal),
                f"MCP server {server.name}: {server.status}",
            )
            for server in await self.connect(profile, TERMINAL.id, TERMINAL)
        ]

    async def close(self) -> None:
        for server in self._servers.values():
            server.stop("it was disconnected")
        await self._tasks.join()


def sanitize_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


async def load_sdk() -> ModuleType:
    """Import the modules that use the SDK, and return `session`. That takes about a second, so a thread does it."""
    return await asyncio.to_thread(importlib.import_module, "core.tools.mcp.session")


def first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def error_message(error: BaseException) -> str:
    error = first_error(error)
    return str(error) or type(error).__name__
