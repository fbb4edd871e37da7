"""Asks a platform whether a person is in a room, for the times when no message of theirs shows it."""

import asyncio
import logging

from core.platforms.adapter import FindsMembers, Membership, NotSent, PlatformError
from core.platforms.audience import Audience, AudienceKind
from core.platforms.types import Address
from core.services import Services
from core.sessions import authorization

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10


async def is_in_room(services: Services, person: str, room: Audience) -> bool:
    """Return whether the platform confirms that this person can read the room's history now."""
    try:
        membership = await _find(services, person, room)
    except PlatformError as error:
        log.info("Cannot tell whether %s is in %s: %s", person, room.key, error)
        return False
    return membership is not None and membership.reads_history


async def has_lost_access(services: Services, person: str, at: Address | None) -> bool:
    """Return whether someone whom only a platform role or this chat admitted has lost that role or left the chat.

    If the platform cannot say, they keep their access, so that an outage does not pause everyone's work.
    """
    settings = services.profile.settings
    if at is None or not await services.db.read(lambda tx: authorization.depends_on_platform(tx, settings, person, at)):
        return False
    try:
        membership = await _find(services, person, Audience.room(at))
    except PlatformError as error:
        log.warning("Cannot tell whether %s still has access to %s:%s: %s", person, at.platform, at.chat, error)
        return False
    return membership is None or not authorization.is_admitted_by_platform(settings, at, membership.roles)


async def _find(services: Services, person: str, room: Audience) -> Membership | None:
    at, (platform, _, user) = Address.parse(room.id), person.partition(":")
    if room.kind is not AudienceKind.ROOM or platform != at.platform:
        return None
    adapter = services.adapters.get(platform)
    if adapter is None or not isinstance(adapter, FindsMembers):
        raise NotSent(f"this process cannot ask {platform}")
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await adapter.find_member(at, user)
    except TimeoutError:
        raise NotSent(f"{platform} did not answer") from None
