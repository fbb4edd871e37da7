"""Keeps each adapter listening, and knows whether it really is."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from core.chat.adapter import HasMenu, MenuItem, PlatformError, Receipt, Refused, Throttled
from core.chat.inbox import Inbox
from core.chat.vocabulary import OPERATOR, Incoming
from core.commands import listing
from core.commands.registry import Commands
from core.delivery.outbox import Outbox
from core.retry import Backoff
from core.services import Services
from core.settings.profiles import Profile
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
    listening: asyncio.Task[None] | None = None
    menu_from: Profile | None = None  # the settings that the menu was drawn from
    menu_is_stale: asyncio.Event = field(default_factory=asyncio.Event)

    async def accept(self, event: Incoming) -> Receipt:
        receipt = await self.services.get(Inbox).accept(event)
        if self.services.profile is not self.menu_from:
            self.menu_is_stale.set()
        return receipt

    def connected(self, bot_name: str) -> None:
        if self.trouble:
            log.info("Connected to %s as %s", self.platform, bot_name)
            self.bot_name, self.trouble, self.since = bot_name, "", time.time()
            self.is_up.set()
            self.services.get(Connections).changed.set()

    def troubled(self, cause: str) -> None:
        if (cause := self.services.secrets.mask(cause)) != self.trouble:
            log.warning("Not hearing from %s: %s", self.platform, cause)
            self.trouble, self.since = cause, time.time()
            self.is_up.clear()
            self.services.get(Connections).changed.set()

    async def notes(self, prefix: str = "") -> dict[str, str]:
        query = "SELECT key, value FROM adapter_notes WHERE platform = ?1 AND key >= ?2 AND key < ?2 || char(1114111)"
        return {row["key"]: row["value"] for row in await self.services.db.all(query, self.platform, prefix)}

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
                self.listen(connection)
                if isinstance(adapter := self._services.adapters[connection.platform], HasMenu):
                    self._tasks.start(self._keep_menu(connection, adapter))
            await asyncio.Future()
        finally:
            await self._tasks.cancel()

    def listen(self, connection: Connection) -> None:
        if connection.listening is None or connection.listening.done():
            connection.trouble = "connecting"
            connection.listening = self._tasks.start(self._keep_listening(connection))
            self.changed.set()

    async def pause(self, connection: Connection) -> None:
        """Answers still go out. What is said meanwhile waits at the platform, as it does while the gateway is down."""
        if connection.listening:
            connection.listening.cancel()
            await asyncio.wait([connection.listening])
        connection.troubled("paused")

    async def _keep_listening(self, connection: Connection) -> None:
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, jitter=True)
        while True:
            cause, asked = "the connection closed", 0.0
            try:
                await self._services.adapters[connection.platform].listen(connection)
            except Exception as error:
                cause, asked = str(error) or type(error).__name__, _wait_asked(error)
                if not isinstance(error, PlatformError):
                    log.exception("The %s adapter failed", connection.platform)
            if not connection.trouble and time.time() - connection.since > backoff.delay:
                backoff.reset()
            connection.troubled(cause)
            await backoff.sleep(at_least=asked)

    def _menu(self, platform: str) -> list[MenuItem]:
        wording, items = self._services.get(Outbox).wording(platform), listing.in_chat(self._services, OPERATOR)
        return [MenuItem(item.name, wording.styled(item.summary).text, item.usage) for item in items]

    async def _keep_menu(self, connection: Connection, adapter: HasMenu) -> None:
        await connection.is_up.wait()
        await asyncio.sleep(MENU_DELAY_SECONDS)
        await self._services.get(Commands).warm()
        published, backoff = list[MenuItem](), Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while True:
            connection.menu_from = self._services.profile
            connection.menu_is_stale.clear()
            try:
                if (items := self._menu(connection.platform)) != published:
                    await adapter.set_menu(items)
            except Refused as error:
                log.warning("The command menu was refused on %s: %s", connection.platform, error)
            except PlatformError as error:
                log.info("The command menu on %s will be set later: %s", connection.platform, error)
                await backoff.sleep(at_least=_wait_asked(error))
                continue
            published = items
            backoff.reset()
            await connection.menu_is_stale.wait()


def _wait_asked(error: Exception) -> float:
    return error.seconds if isinstance(error, Throttled) else 0
