"""Keeps each adapter connected, with retries, and tracks the status of each connection."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from core.base.retry import Backoff
from core.base.text import Text
from core.chat.inbox import Inbox
from core.commands import listing
from core.delivery.outbox import Outbox
from core.platforms.adapter import HasMenu, MenuItem, PlatformError, RateLimited, Receipt, Rejected
from core.platforms.incoming import IncomingEvent, IncomingMessage
from core.platforms.types import OPERATOR, Address, Author
from core.services import Services
from core.sessions import authorization, routing
from core.sessions.admins import refresh_settings
from core.settings.profiles import Profile
from core.storage.tasks import Tasks

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 120
MENU_DELAY_SECONDS = 2  # so that publishing the menu does not slow the first answers


@dataclass
class Connection:
    """The status of one adapter's connection. This is the `AdapterHost` that the adapter reports to."""

    services: Services
    platform: str
    bot_name: str = ""
    problem: str = "connecting"  # why no events are arriving; empty while connected
    since: float = field(default_factory=time.time)  # when `problem` last changed
    is_up: asyncio.Event = field(default_factory=asyncio.Event)
    listen_task: asyncio.Task[None] | None = None
    menu_profile: Profile | None = None  # the settings that the menu was built from
    menu_is_stale: asyncio.Event = field(default_factory=asyncio.Event)

    async def accept(self, event: IncomingEvent) -> Receipt:
        receipt = await self.services.get(Inbox).accept(event)
        if self.services.profile is not self.menu_profile:
            self.menu_is_stale.set()
        return receipt

    async def admits(self, author: Author, at: Address) -> bool:
        refresh_settings(self.services)
        settings, message = self.services.profile.settings, IncomingMessage("", at, author, "")
        if not routing.is_allowed_channel(settings.platform(self.platform), message):
            return False
        caller = await self.services.db.read(lambda tx: authorization.authorize(tx, settings, message))
        return caller is not None or authorization.offers_pairing(settings, message)

    def translate(self, text: Text) -> str:
        return self.services.get(Outbox).localizer(self.platform).render(text).text

    def on_connected(self, bot_name: str) -> None:
        if self.problem:
            log.info("Connected to %s as %s", self.platform, bot_name)
            self.bot_name, self.problem, self.since = bot_name, "", time.time()
            self.is_up.set()
            self.services.get(Connections).changed.set()

    def on_disconnected(self, cause: str) -> None:
        if (cause := self.services.secrets.mask(cause)) != self.problem:
            log.warning("Not connected to %s: %s", self.platform, cause)
            self.problem, self.since = cause, time.time()
            self.is_up.clear()
            self.services.get(Connections).changed.set()

    async def load_state(self, prefix: str = "") -> dict[str, str]:
        query = "SELECT key, value FROM adapter_notes WHERE platform = ?1 AND key >= ?2 AND key < ?2 || char(1114111)"
        return {row["key"]: row["value"] for row in await self.services.db.all(query, self.platform, prefix)}

    async def save_state(self, key: str, value: str | None) -> None:
        if value is None:
            await self.services.db.run("DELETE FROM adapter_notes WHERE platform = ? AND key = ?", self.platform, key)
        else:
            await self.services.db.run(
                "REPLACE INTO adapter_notes VALUES (?,?,?,?)", self.platform, key, value, time.time()
            )


class Connections:
    """Runs every adapter's `listen`. The event `changed` is set whenever a connection's status changes."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self.by_platform = {platform: Connection(services, platform) for platform in services.adapters}
        self.changed = asyncio.Event()

    async def serve(self) -> None:
        """Listen on every platform, and keep the command menus up to date, until cancelled."""
        try:
            for connection in self.by_platform.values():
                self.listen(connection)
                if isinstance(adapter := self._services.adapters[connection.platform], HasMenu):
                    self._tasks.start(self._sync_menu(connection, adapter))
            await asyncio.Future()
        finally:
            await self._tasks.cancel()

    def listen(self, connection: Connection) -> None:
        """Start listening on a platform, unless that is already running."""
        if connection.listen_task is None or connection.listen_task.done():
            connection.problem = "connecting"
            connection.listen_task = self._tasks.start(self._listen_with_retry(connection))
            self.changed.set()

    async def pause(self, connection: Connection) -> None:
        """Stop listening on a platform.

        Answers are still sent. New messages wait at the platform, as they do while the gateway is down.
        """
        if connection.listen_task:
            connection.listen_task.cancel()
            await asyncio.wait([connection.listen_task])
        connection.on_disconnected("paused")

    async def _listen_with_retry(self, connection: Connection) -> None:
        backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, jitter=True)
        while True:
            cause, retry_after = "the connection closed", 0.0
            try:
                await self._services.adapters[connection.platform].listen(connection)
            except Exception as error:
                cause, retry_after = str(error) or type(error).__name__, _retry_after(error)
                if not isinstance(error, PlatformError):
                    log.exception("The %s adapter failed", connection.platform)
            # A connection that stayed up for a while starts the backoff again. One that dropped at once does not.
            if not connection.problem and time.time() - connection.since > backoff.delay:
                backoff.reset()
            connection.on_disconnected(cause)
            await backoff.sleep(at_least=retry_after)

    def _menu_items(self, platform: str) -> list[MenuItem]:
        localizer = self._services.get(Outbox).localizer(platform)
        items = listing.list_for_chat(self._services, OPERATOR)
        return [MenuItem(item.name, localizer.render(item.summary).text, item.usage) for item in items]

    async def _sync_menu(self, connection: Connection, adapter: HasMenu) -> None:
        """Publish the command menu once connected, and again whenever a change of settings alters it."""
        await connection.is_up.wait()
        await asyncio.sleep(MENU_DELAY_SECONDS)
        published: list[MenuItem] = []
        backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        while True:
            connection.menu_profile = self._services.profile
            connection.menu_is_stale.clear()
            try:
                if (items := self._menu_items(connection.platform)) != published:
                    await adapter.set_menu(items)
            except Rejected as error:
                log.warning("The command menu was rejected on %s: %s", connection.platform, error)
            except PlatformError as error:
                log.info("The command menu on %s will be set later: %s", connection.platform, error)
                await backoff.sleep(at_least=_retry_after(error))
                continue
            published = items
            backoff.reset()
            await connection.menu_is_stale.wait()


def _retry_after(error: Exception) -> float:
    return error.seconds if isinstance(error, RateLimited) else 0
