"""Sends and reads room events, which it encrypts and decrypts where the room calls for that."""

from __future__ import annotations

import importlib.util
import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from adapters.matrix.api import MatrixApi
from adapters.matrix.events import EDIT, ENCRYPTED, MESSAGE, RELATES_TO, Event, Json, Undecryptable, get
from adapters.matrix.pacing import Pacer
from adapters.matrix.rooms import Members, Rooms
from adapters.matrix.settings import MatrixSettings
from core.platforms.adapter import NoAccess, NotSent
from core.platforms.types import Address

if TYPE_CHECKING:
    from adapters.matrix.encryption.room_keys import RoomKeys

MISSING_EXTRA = "encrypted rooms need an extra: install talaria-gateway[matrix], or set MATRIX_E2EE_MODE=off"
ENCRYPTION_IS_OFF = "the room is encrypted, and the bot's encryption is off"


class MatrixClient:
    """What the adapter's parts share: the API, the pacer, the rooms and the keys."""

    def __init__(self, settings: MatrixSettings) -> None:
        self.settings = settings
        self.api = MatrixApi(settings)
        self.pacer = Pacer(settings.messages_per_second, settings.message_burst)
        self.rooms = Rooms(self.api)
        self.keys: RoomKeys | None = None  # None while encryption is off
        self._encrypted_rooms: dict[str, Json] = {}  # with their encryption settings
        if settings.encryption_mode != "off" and importlib.util.find_spec("vodozemac"):
            from adapters.matrix.encryption import room_keys  # loads vodozemac

            self.keys = room_keys.RoomKeys(self.api)

    async def connect(self) -> str:
        """Sign in, publish the device's keys, and return the bot's id."""
        if self.keys:
            await self.keys.device.publish()
        elif self.settings.encryption_mode == "required":
            raise NotSent(MISSING_EXTRA)
        return (await self.api.session()).user

    async def encryption_of(self, room: str) -> Json | None:
        """Return a room's encryption settings. A plain room is asked each time, because it can turn encryption on."""
        if not room.startswith("!"):
            raise NoAccess(f"{room} is not a room's id, which looks like !abc:example.org")
        if room not in self._encrypted_rooms:
            if (settings := await self.rooms.state(room, "m.room.encryption")) is None:
                return None
            self._encrypted_rooms[room] = settings
        return self._encrypted_rooms[room]

    async def send_message(self, to: Address, content: Json, key: str = "", *, is_private: bool = True) -> str:
        """Send a message and return its id. The homeserver answers a repeat of `key` with the first one's id.

        The caller holds a permit from the pacer. Without `is_private`, anyone who is in a private chat may read it.
        """
        encryption, kind = await self.encryption_of(to.chat), MESSAGE
        person = await self.rooms.person_in(to.chat)
        if encryption is not None or person or to.direct:
            members = await self.rooms.fetch_members(to.chat)
            if is_private and (person or to.direct):
                _check_private_chat(members, person)
            if encryption is not None:
                kind, content = ENCRYPTED, await self._encrypt(to.chat, encryption, members, content)
        return await self.send_event(to.chat, kind, content, key)

    async def send_event(self, room: str, kind: str, content: Json, key: str = "") -> str:
        sent = await self.api.call("PUT", "v3/rooms/{}/send/{}/{}", room, kind, key or uuid.uuid4().hex, json=content)
        return str(sent["event_id"])

    async def redact(self, room: str, ref: str) -> None:
        await self.api.call("PUT", "v3/rooms/{}/redact/{}/{}", room, ref, uuid.uuid4().hex, json={})

    async def fetch_raw(self, room: str, ref: str) -> Event | None:
        """Return an event as it was sent, or None if it was redacted or the bot cannot see it."""
        raw = await self.api.find("v3/rooms/{}/event/{}", room, ref)
        event = Event.parse(room, raw or {})
        return None if event.is_redacted else event

    async def fetch(self, room: str, ref: str) -> Event | None:
        """Like `fetch_raw`, as people see the event now. Raises `Undecryptable`."""
        event = await self.fetch_raw(room, ref)
        return self.as_shown(event) if event else None

    def as_shown(self, event: Event) -> Event:
        """Decrypt an event and apply its latest edit, which the homeserver sends along. Raises `Undecryptable`."""
        edit = Event.parse(event.room, get(event.unsigned, dict, "m.relations", EDIT))
        return self.decrypt(event).with_edit(self.decrypt(edit))

    def decrypt(self, event: Event) -> Event:
        if event.type != ENCRYPTED or event.is_redacted:
            return event
        if self.keys is None:
            raise Undecryptable
        payload = self.keys.decrypt(event)
        content = get(payload, dict, "content") | _relation(event.content)
        return replace(event, type=get(payload, str, "type"), content=content)

    async def _encrypt(self, room: str, encryption: Json, members: Members, content: Json) -> Json:
        if self.keys is None:
            raise NoAccess(ENCRYPTION_IS_OFF)
        return await self.keys.encrypt(room, encryption, members.joined, content) | _relation(content)


def _relation(content: Json) -> Json:
    """Return the part of an event's content that stays readable, so that the homeserver can group threads and edits."""
    return {RELATES_TO: content[RELATES_TO]} if RELATES_TO in content else {}


def _check_private_chat(members: Members, person: str) -> None:
    """Raise unless the bot is alone with the person, whose private things may be in any message there."""
    if len(members.joined) + len(members.invited) > 1 or (person and members.others_than(person)):
        raise NoAccess("someone else has been added to this private chat")
    if not members.joined:
        raise NoAccess("the person has left this private chat")
