"""Keeps each adapter listening, and knows whether it really is."""

import asyncio
import logging
import random
import time
from dataclasses import dataclass, field

from core.chat.adapter import HasMenu, MenuItem, PlatformError, Receipt
from core.chat.vocabulary import Incoming
from core.commands.command import Surface
from core.commands.grammar import grammar_of
from core.services import Services
from core.tasks import Tasks

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 120
MENU_DELAY_SECONDS = 2  # reading every command would otherwise slow the first answers


@dataclass
class Connection:
    """One adapter's `Link`."""

    services: Services
    platform: str
    bot_name: str = ""
    trouble: str = "connecting"  # empty while events flow
    since: float = field(default_factory=time.time)
    is_up: asyncio.Event = field(default_factory=asyncio.Event)

    async def accept(self, event: Incoming) -> Receipt:
        return await self.services.inbox.accept(event)

    def connected(self, bot_name: str) -> None:
        if self.trouble:
            log.info("Connected to %s as %s", self.platform, bot_name)
            self.bot_name, self.trouble, self.since = bot_name, "", time.time()
            self.is_up.set()
            self.services.connections.changed.set()

    def troubled(self, cause: str) -> None:
        if (cause := self.services.secrets.mask(cause)) != self.trouble:
            log.warning("Not hearing from %s: %s", self.platform, cause)
            self.trouble, self.since = cause, time.time()
            self.is_up.clear()
            self.services.connections.changed.set()

    async def notes(self, prefix: str = "") -> dict[str, str]:
        query = "SELECT key, value FROM adapter_notes WHERE platform = ?1 AND key >= ?2 AND key < ?2 || char(1114111)"
        return {key: value for key, value in await self.services.db.all(query, self.platform, prefix)}

    async def note(self, key: str, value: str | None) -> None:
        if value is None:
            await self.services.db.run("DELETE FROM adapter_notes WHERE platform = ? AND key = ?", self.platform, key)
        else:
            await self.services.db.run(
                "REPLACE INTO adapter_notes VALUES (?,?,?,?)", self.platform, key, value, time.time()
            )


class Connections:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self.by_platform = {platform: Connection(services, platform) for platform in services.adapters}
        self.changed = asyncio.Event()

    async def serve(self) -> None:
        try:
            for connection in self.by_platform.values():
                self._tasks.start(self._keep_listening(connection))
                self._tasks.start(self._set_menu(connection))
            await asyncio.Future()
        finally:
            await self._tasks.cancel()

    async def _keep_listening(self, connection: Connection) -> None:
        delay = FIRST_RETRY_SECONDS
        while True:
            cause = "the connection closed"
            try:
                await self._services.adapters[connection.platform].listen(connection)
            except Exception as error:
                cause = str(error) or type(error).__name__
                if not isinstance(error, PlatformError):
                    log.exception("The %s adapter failed", connection.platform)
            if not connection.trouble and time.time() - connection.since > delay:
                delay = FIRST_RETRY_SECONDS
            connection.troubled(cause)
            await asyncio.sleep(delay * random.uniform(0.75, 1))
            delay = min(2 * delay, LONGEST_RETRY_SECONDS)

    async def _set_menu(self, connection: Connection) -> None:
        adapter = self._services.adapters[connection.platform]
        if not isinstance(adapter, HasMenu):
            return
        await connection.is_up.wait()
        await asyncio.sleep(MENU_DELAY_SECONDS)
        await self._services.commands.warm()
        items: dict[str, MenuItem] = {}
        for command in self._services.commands.all(Surface.CHAT):
            if not command.hidden:
                name, _, subcommand = command.path.partition(" ")
                items.setdefault(name, MenuItem(name, command.summary, subcommand or grammar_of(command).short_usage))
        try:
            await adapter.set_menu(list(items.values()))
        except PlatformError as error:
            log.warning("The command menu was not set on %s: %s", connection.platform, error)
