"""Looks up a room and reads its messages. The caller must have checked that its audience may see them."""

import asyncio
import logging
import time
from dataclasses import replace

from core.history import kept
from core.platforms.adapter import DescribesRooms, HistoryWindow, NotSent, PlatformError, ReadsHistory, RoomInfo
from core.platforms.incoming import Quote
from core.platforms.types import Address
from core.services import Services

log = logging.getLogger(__name__)

DESCRIBE_TIMEOUT_SECONDS = 2
CACHE_SECONDS = 600


class Rooms:
    """Reads from the room's platform, or from the kept history where the platform has none."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._described: dict[str, tuple[float, RoomInfo]] = {}  # by chat, with the time at which each expires

    async def describe(self, at: Address) -> RoomInfo:
        """Return what is known of a chat. It is empty if the platform cannot say."""
        expires_at, info = self._described.get(at.label, (0, RoomInfo()))
        adapter = self._services.adapters.get(at.platform)
        if time.monotonic() >= expires_at and adapter is not None and isinstance(adapter, DescribesRooms):
            try:
                async with asyncio.timeout(DESCRIBE_TIMEOUT_SECONDS):
                    info = await adapter.describe_room(at)
                self._described[at.label] = time.monotonic() + CACHE_SECONDS, info
            except (PlatformError, TimeoutError) as error:
                log.info("Could not look up %s: %r", at.label, error)
        if kept.applies_to(self._services, at) and not kept.is_on(self._services, at):
            return replace(info, problem="This platform gives bots no history, and an admin has turned keeping it off.")
        return info

    async def read(self, at: Address, window: HistoryWindow, *, seconds: float) -> list[Quote]:
        """Return messages, oldest first and with secrets masked. Raises `PlatformError`, also after `seconds`."""
        services, adapter = self._services, self._services.adapters.get(at.platform)
        if adapter is None:
            raise NotSent(f"this process is not connected to {at.platform}")
        if not isinstance(adapter, ReadsHistory):
            link = (await self.describe(at)).link
            found = await services.db.read(lambda tx: kept.read(services, tx, at, window), slow=window.max_threads > 0)
            return [replace(message, link=link.replace("{ref}", message.ref)) for message in found]
        try:
            async with asyncio.timeout(seconds):
                messages = await adapter.read_history(at, window)
        except TimeoutError:
            raise NotSent(f"{at.platform} did not answer in time") from None
        return [replace(message, text=services.secrets.mask(message.text)) for message in messages]
