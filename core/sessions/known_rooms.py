"""The rooms in which the bot is in use, and which of them a person may be told about."""

import asyncio

from core.base.errors import UserError
from core.history import kept
from core.history.rooms import Rooms
from core.platforms.audience import Audience
from core.platforms.types import Address
from core.services import Services
from core.sessions import membership, routing
from core.storage.sqlite import Tx

MAX_ROOMS = 40  # the platform is asked about each


async def list_joined_by(services: Services, person: str) -> dict[Address, str]:
    """Return the names of the rooms that the platform confirms this person is in. Show them only to that person."""
    platform = person.partition(":")[0]
    known = await services.db.read(lambda tx: _list_known(services, tx, platform))
    is_inside = await asyncio.gather(*(membership.is_in_room(services, person, Audience.room(at)) for at in known))
    joined = [at for at, inside in zip(known, is_inside, strict=True) if inside]
    described = await asyncio.gather(*map(services.get(Rooms).describe, joined))
    return {at: room.name for at, room in zip(joined, described, strict=True)}


async def find_by_name(services: Services, person: str, name: str) -> Address:
    """Return the room of this name that the person is in. Use it only where they alone read the result."""
    joined = await list_joined_by(services, person)
    if len(named := [at for at, title in joined.items() if is_called(name, title)]) != 1:
        raise UserError("No room, or more than one, has that name. list_chats shows their ids.")
    return named[0]


def is_called(name: str, title: str) -> bool:
    return name.strip().removeprefix("#").casefold() == title.casefold()


def list_chats(services: Services, tx: Tx, platform: str = "*") -> list[Address]:
    """Return the rooms that have a session, the latest first, and then those that are configured or kept."""
    query = "SELECT substr(audience, 6) FROM sessions WHERE audience GLOB ? GROUP BY 1 ORDER BY max(active_at) DESC"
    labels = [*(label for (label,) in tx.all(query, f"room:{platform}:*")), *services.profile.settings.rooms]
    found = [*map(Address.parse, labels), *kept.list_chats(tx)]
    return list(dict.fromkeys(Address(at.platform, at.chat) for at in found if platform in ("*", at.platform)))


def _list_known(services: Services, tx: Tx, platform: str) -> list[Address]:
    section = services.profile.settings.platform(platform)
    return [at for at in list_chats(services, tx, platform) if routing.listens_in(section, at)][:MAX_ROOMS]
