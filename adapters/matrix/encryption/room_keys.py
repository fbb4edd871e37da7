"""Megolm, which encrypts a room's messages. Each sender makes its own key, and sends it to the members' devices."""

import asyncio
import json
import logging
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from vodozemac import ExportedSessionKey, GroupSession, InboundGroupSession, MegolmMessage, SessionKey

from adapters.matrix.api import MatrixApi
from adapters.matrix.encryption.device import Device
from adapters.matrix.encryption.directory import Directory, Peer
from adapters.matrix.encryption.encoding import MEGOLM, OLM
from adapters.matrix.events import MESSAGE, Event, Json, Undecryptable, get
from adapters.matrix.store import Store, digest
from core.base.durations import DAY
from core.platforms.adapter import NoAccess, NotSent, PlatformError
from core.storage.tasks import KeyedLocks, Tasks

log = logging.getLogger(__name__)

MAX_KEYS = 1000  # of one sender in one room; the oldest is dropped
MAX_MESSAGES = 100  # under one key, unless the room asks for fewer
MAX_AGE_MS = 7 * DAY * 1000
UNREACHABLE_SECONDS = 300  # before a device that had no one-time key is tried again
REPAIR_INTERVAL_SECONDS = 3600


@dataclass
class _OwnKey:
    """The key with which the bot writes in one room. It is not stored, so a kill cannot make it repeat a step."""

    session: GroupSession = field(default_factory=GroupSession)
    made_at: float = field(default_factory=time.monotonic)
    holders: set[Peer] = field(default_factory=set)  # every device that may have it
    reached: set[Peer] = field(default_factory=set)  # those that certainly have it
    tried_at: dict[Peer, float] = field(default_factory=dict)

    def is_usable(self, encryption: Json, readers: set[Peer]) -> bool:
        max_messages = min(get(encryption, int, "rotation_period_msgs") or MAX_MESSAGES, MAX_MESSAGES)
        max_age_ms = min(get(encryption, int, "rotation_period_ms") or MAX_AGE_MS, MAX_AGE_MS)
        is_fresh = self.session.message_index < max_messages and (time.monotonic() - self.made_at) * 1000 < max_age_ms
        return is_fresh and self.holders <= readers  # whoever has left must not read on


class RoomKeys:
    """Encrypts and decrypts room events."""

    def __init__(self, api: MatrixApi) -> None:
        self._api = api
        self.directory = Directory(api)
        self.device = Device(api, self.directory)
        self._store = Store(api.settings.data_folder / "room-keys")
        self._own_keys: dict[str, _OwnKey] = {}
        self._room_locks = KeyedLocks()
        self._repaired_at: dict[str, float] = {}  # by device

    def decrypt(self, event: Event) -> Json:
        """Return an event's payload. Only its sender's keys are tried, so nobody can pass off another's words."""
        exported = self._store.read(_keys_file(event.room, event.sender)).get(get(event.content, str, "session_id"))
        try:
            message = MegolmMessage.from_base64(get(event.content, str, "ciphertext"))
            payload = json.loads(_import_key(exported or "").decrypt(message).plaintext)
        except (ValueError, RecursionError) as error:
            raise Undecryptable from error
        if get(payload, str, "room_id") != event.room:
            raise Undecryptable
        return dict(payload)

    async def encrypt(self, room: str, encryption: Json, members: Collection[str], content: Json) -> Json:
        """Give the members' devices the bot's key, and return the content of an encrypted message."""
        if encryption.get("algorithm") != MEGOLM:
            raise NoAccess("the room's encryption algorithm is unknown")
        me = await self.device.me()
        async with self._room_locks[room]:
            readers = await self.directory.devices_of(members)
            key = self._own_keys.get(room)
            if key is None or not key.is_usable(encryption, readers):
                key = _OwnKey()
                await self._keep(room, me.user, InboundGroupSession(key.session.session_key))
                self._own_keys[room] = key
            await self._share(room, key, readers)
            if members and not key.reached:
                raise NotSent("nobody in this encrypted room has a device that can be given the key")
            payload = json.dumps({"type": MESSAGE, "content": content, "room_id": room}, ensure_ascii=False)
            return {
                "algorithm": MEGOLM,
                "ciphertext": key.session.encrypt(payload.encode()).to_base64(),
                "session_id": key.session.session_id,
                "sender_key": me.identity_key,
                "device_id": me.device,
            }

    async def on_sync(self, sync: Json, tasks: Tasks) -> None:
        """Store the keys that a sync has brought. The homeserver deletes them at the next one."""
        self.directory.forget([*get(sync, list, "device_lists", "changed"), *get(sync, list, "device_lists", "left")])
        for event in get(sync, list, "to_device", "events"):
            if get(event, str, "content", "algorithm") == OLM:
                try:
                    await self.device.receive(event, self._on_payload)
                except Undecryptable:
                    tasks.start(self._repair_session(event["sender"], get(event, str, "content", "sender_key")))
        if "device_one_time_keys_count" in sync:
            await self.device.on_key_counts(sync["device_one_time_keys_count"])

    async def delete_unused(self) -> None:
        """Delete the keys of rooms that the bot is not in. A new key stays, as its invitation may be on the way."""
        joined = set(map(digest, (await self._api.call("GET", "v3/joined_rooms"))["joined_rooms"]))
        for folder in self._store.folder.glob("*/"):
            if folder.name not in joined and folder.stat().st_mtime < time.time() - DAY:
                await asyncio.to_thread(partial(shutil.rmtree, folder, ignore_errors=True))

    async def _share(self, room: str, key: _OwnKey, readers: set[Peer]) -> None:
        now = time.monotonic()
        waiting = {
            peer
            for peer in readers - key.reached
            if not key.reached or now - key.tried_at.get(peer, -UNREACHABLE_SECONDS) >= UNREACHABLE_SECONDS
        }
        if waiting:
            session = key.session
            content = {
                "room_id": room,
                "session_id": session.session_id,
                "session_key": session.session_key.to_base64(),
            }
            key.holders |= waiting
            key.reached |= await self.device.send(waiting, "m.room_key", content | {"algorithm": MEGOLM})
            key.tried_at |= dict.fromkeys(waiting, now)

    async def _on_payload(self, payload: Json) -> None:
        if payload.get("type") != "m.room_key":
            return
        try:
            session = InboundGroupSession(SessionKey(get(payload, str, "content", "session_key")))
        except ValueError:
            log.warning("A room key from %s is damaged", payload["sender"])
            return
        await self._keep(get(payload, str, "content", "room_id"), payload["sender"], session)

    async def _keep(self, room: str, sender: str, session: InboundGroupSession) -> None:
        async with self._store.locked():
            keys = self._store.read(name := _keys_file(room, sender))
            known = keys.get(session.session_id)
            exported = session.export_at(session.first_known_index)
            if exported and not (known and _import_key(known).first_known_index <= session.first_known_index):
                keys[session.session_id] = exported.to_base64()
                await self._store.write(name, dict(list(keys.items())[-MAX_KEYS:]))

    async def _repair_session(self, user: str, identity_key: str) -> None:
        """Start a new Olm session with a device whose messages cannot be read, as after a restore from a backup."""
        now = time.monotonic()
        self._repaired_at = {key: at for key, at in self._repaired_at.items() if now - at < REPAIR_INTERVAL_SECONDS}
        if (key := digest(user, identity_key)) in self._repaired_at:
            return
        self._repaired_at[key] = now
        try:
            peers = [peer for peer in await self.directory.devices_of([user]) if peer.identity_key == identity_key]
            await self.device.send(peers, "m.dummy", {}, anew=True)
        except PlatformError as error:
            log.warning("No new session could be started with a device of %s: %s", user, error)


def _keys_file(room: str, sender: str) -> str:
    return f"{digest(room)}/{digest(sender)}"


def _import_key(exported: str) -> InboundGroupSession:
    return InboundGroupSession.import_session(ExportedSessionKey(exported))
