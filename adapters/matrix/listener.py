"""Follows `/sync`. A sync's token is saved, and sent with the next, only once all that came with it is stored."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NoReturn

from adapters.matrix import history
from adapters.matrix.api import POLL_SECONDS
from adapters.matrix.client import MatrixClient
from adapters.matrix.events import MEMBER, Event, Json, get
from adapters.matrix.invitations import Invitations
from adapters.matrix.receiver import Receiver
from core.base.durations import DAY
from core.platforms.adapter import AdapterHost, Rejected
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

RETRY_SECONDS = 2  # how often waiting events are tried again, besides whenever keys arrive
MAX_TIMELINE_EVENTS = 50  # of one room in one sync; the rest are read page by page
MAX_EVENTS_BEFORE_JOIN = 500  # how far back the invitation is looked for
CLEAN_UP_SECONDS = DAY


def _sync_filter(*, is_first: bool) -> str:
    """The first sync only finds the present position and the open invitations, so earlier messages get no answer."""
    nothing: Json = {"types": []}
    room = {
        "timeline": {"types": history.EVENT_TYPES, "limit": 1 if is_first else MAX_TIMELINE_EVENTS},
        "state": nothing if is_first else {"types": [MEMBER]},
        "ephemeral": nothing,
        "account_data": nothing,
    }
    return json.dumps({"room": room, "presence": nothing, "account_data": {"types": ["m.direct"]}})


class MatrixListener:
    """Serves one connection."""

    def __init__(self, client: MatrixClient, host: AdapterHost, me: str) -> None:
        self._client, self._host, self._me = client, host, me
        self._tasks = Tasks()
        self._invitations = Invitations(client, host, self._tasks, me)
        self._receiver = Receiver(client, host, self._tasks, me)
        self._position_key = f"position:{me}"
        self._retry_at = self._clean_up_at = 0.0

    async def run(self) -> NoReturn:
        since = (await self._host.load_state(self._position_key)).get(self._position_key, "")
        try:
            await self._invitations.resume()
            await self._receiver.resume()
            since = await self._sync(since, seconds=0)
            self._host.on_connected(self._me)
            if self._client.keys:
                self._client.keys.directory.follow(True)
            while True:
                since = await self._sync(since, RETRY_SECONDS if self._receiver.waiting else POLL_SECONDS)
        finally:
            if self._client.keys:
                self._client.keys.directory.follow(False)
            await self._tasks.cancel()

    async def _sync(self, since: str, seconds: float) -> str:
        query: Json = {"timeout": int(seconds * 1000), "filter": _sync_filter(is_first=not since)}
        sync = await self._client.api.call("GET", "v3/sync", query=query | ({"since": since} if since else {}))
        position = str(sync["next_batch"])
        if get(sync, list, "account_data", "events"):
            self._client.rooms.forget_private_chats()
        await self._receive_keys(sync)
        for room, summary in get(sync, dict, "rooms", "invite").items():
            await self._invitations.on_invitation(room, summary)
        for room in get(sync, dict, "rooms", "leave"):
            self._client.rooms.forget_members(room)
        joined = get(sync, dict, "rooms", "join") if since else {}
        reads = (self._read_room(room, update, since, position) for room, update in joined.items())
        for error in await asyncio.gather(*reads, return_exceptions=True):  # one room's error must not stop the others
            if error:
                raise error
        if position != since:
            await retry_storage(partial(self._host.save_state, self._position_key, position))
        return position

    async def _receive_keys(self, sync: Json) -> None:
        keys, now = self._client.keys, time.monotonic()
        if keys:
            await retry_storage(partial(keys.on_sync, sync, self._tasks))
            if now >= self._clean_up_at:
                self._clean_up_at = now + CLEAN_UP_SECONDS
                await keys.delete_unused()
        if get(sync, list, "to_device", "events") or now >= self._retry_at:
            self._retry_at = now + RETRY_SECONDS
            await self._receiver.retry_waiting()

    async def _read_room(self, room: str, update: Json, since: str, position: str) -> None:
        state, timeline = (
            [Event.parse(room, raw) for raw in get(update, list, part, "events")] for part in ("state", "timeline")
        )
        if changes := [event for event in (*state, *timeline) if event.type == MEMBER]:
            self._client.rooms.forget_members(room)
        try:
            if join := next((event for event in changes if event.is_membership(self._me, "join")), None):
                await self._invitations.wait_until_joined(room)
                timeline = await self._read_since_invitation(join, position)
            elif get(update, bool, "timeline", "limited"):
                async for event in self._read_gap(room, since, update["timeline"]["prev_batch"]):
                    await self._receiver.on_event(event)
        except Rejected as error:
            log.warning("Cannot catch up on %s: %s", room, error)
            timeline = [event for event in timeline if not join or event.sent_at >= join.sent_at]
        for event in timeline:
            await self._receiver.on_event(event)

    def _read_gap(self, room: str, start: str, end: str) -> AsyncIterator[Event]:
        """Yield the events that a sync left out because there were too many."""
        query = {"dir": "f", "from": start, "to": end} | history.only_types(*history.EVENT_TYPES)
        return history.paginate(self._client.api, room, query)

    async def _read_since_invitation(self, join: Event, position: str) -> list[Event]:
        """Return what was said in a new room since the bot was invited. People write without waiting for it to join."""
        was_invited = get(join.unsigned, str, "prev_content", "membership") == "invite"
        query = {"dir": "b", "from": position} | history.only_types(*history.EVENT_TYPES)
        after_join: list[Event] = []
        before_join: list[Event] = []
        # Timestamps cannot say where the join is: a message that raced with it may be stamped earlier and stored later.
        passed_join = False
        async with contextlib.aclosing(history.paginate(self._client.api, join.room, query)) as events:
            async for event in events:
                if event.id == join.id:
                    passed_join = True
                elif not passed_join:
                    after_join.append(event)
                elif event.is_membership(self._me, "invite"):
                    return [*after_join, *before_join][::-1]
                else:
                    before_join.append(event)
                if passed_join and (not was_invited or len(before_join) >= MAX_EVENTS_BEFORE_JOIN):
                    break
        return after_join[::-1] if passed_join else [each for each in after_join[::-1] if each.sent_at >= join.sent_at]
