"""What the bot knows about its rooms: who is in them, and which are encrypted or private chats."""

import asyncio
from dataclasses import dataclass

from adapters.matrix.api import MatrixApi
from adapters.matrix.events import Json, get

_DIRECT_PATH = "v3/user/{}/account_data/m.direct"


@dataclass(frozen=True)
class Members:
    """The people in a room, apart from the bot."""

    joined: frozenset[str]
    invited: frozenset[str]
    names: dict[str, str]  # display names, including the bot's

    def name_of(self, user: str) -> str:
        return self.names.get(user) or user.removeprefix("@").partition(":")[0]

    def others_than(self, person: str) -> frozenset[str]:
        return (self.joined | self.invited) - {person}


class Rooms:
    """Reads rooms' state. The private chats are listed in the account's `m.direct`, as other clients list them."""

    def __init__(self, api: MatrixApi) -> None:
        self._api = api
        self._members: dict[str, Members] = {}
        self._private_chats: dict[str, str] | None = None
        self._private_chats_lock = asyncio.Lock()

    async def state(self, room: str, kind: str, key: str = "") -> Json | None:
        return await self._api.find("v3/rooms/{}/state/{}/{}", room, kind, key)

    async def fetch_members(self, room: str) -> Members:
        me = (await self._api.session()).user
        answer = await self._api.call("GET", "v3/rooms/{}/members", room, query={"not_membership": "leave"})
        contents = {event["state_key"]: event["content"] for event in answer["chunk"]}

        def with_membership(membership: str) -> frozenset[str]:
            return frozenset(user for user, each in contents.items() if each.get("membership") == membership) - {me}

        names = {user: get(each, str, "displayname") for user, each in contents.items()}
        return Members(with_membership("join"), with_membership("invite"), names)

    async def members(self, room: str) -> Members:
        """Like `fetch_members`, from a cache. What decides who gets a message must not use it."""
        if (members := self._members.get(room)) is None:
            members = self._members[room] = await self.fetch_members(room)
        return members

    def forget_members(self, room: str) -> None:
        self._members.pop(room, None)

    async def person_in(self, room: str) -> str:
        """Return whose private chat this is, or an empty string for any other room."""
        async with self._private_chats_lock:
            if self._private_chats is None:
                self._private_chats = _people_by_room(await self._fetch_direct())
            return self._private_chats.get(room, "")

    def forget_private_chats(self) -> None:
        self._private_chats = None

    async def set_private(self, room: str, person: str, is_private: bool) -> None:
        async with self._private_chats_lock:
            direct = await self._fetch_direct()
            others = [each for each in get(direct, list, person) if each != room]
            direct[person] = [*others, room] if is_private else others
            await self._api.call("PUT", _DIRECT_PATH, (await self._api.session()).user, json=direct)
            self._private_chats = _people_by_room(direct)

    async def _fetch_direct(self) -> Json:
        return await self._api.find(_DIRECT_PATH, (await self._api.session()).user) or {}


def _people_by_room(direct: Json) -> dict[str, str]:
    return {room: person for person in direct for room in get(direct, list, person)}
