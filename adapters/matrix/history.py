"""Reads a room's or a thread's earlier events."""

import contextlib
import json
from collections.abc import AsyncGenerator
from dataclasses import replace

from adapters.matrix.api import MatrixApi
from adapters.matrix.client import MatrixClient
from adapters.matrix.events import (
    EDIT,
    ENCRYPTED,
    MEMBER,
    MESSAGE,
    POLL,
    REACTION,
    STICKER,
    THREAD,
    Event,
    Json,
    Undecryptable,
    get,
)
from adapters.matrix.parsing import EventParser, is_message
from core.platforms.adapter import HistoryWindow, Rejected
from core.platforms.incoming import Quote
from core.platforms.types import Address

_MESSAGE_TYPES = (MESSAGE, ENCRYPTED, STICKER, POLL)
EVENT_TYPES = (*_MESSAGE_TYPES, REACTION, MEMBER)  # all that the bot reads in a timeline
PAGE_SIZE = 100
MAX_EVENTS = 2000  # that one read looks through; edits and the replies in other threads count too
_NO_KEY = "[Encrypted, and the bot was not given the key]"


async def paginate(
    api: MatrixApi, room: str, query: Json, parent: str = "", relation: str = THREAD
) -> AsyncGenerator[Event, None]:
    """Yield the events of a room, or those that have a relation to the event `parent`, from every page."""
    query = {"limit": PAGE_SIZE} | query
    while True:
        if parent:
            page = await api.call("GET", "v1/rooms/{}/relations/{}/{}", room, parent, relation, query=query)
        else:
            page = await api.call("GET", "v3/rooms/{}/messages", room, query=query)
        for raw in page["chunk"]:
            yield Event.parse(room, raw)
        if (position := page.get("next_batch" if parent else "end")) in (None, query.get("from")):
            return
        query = query | {"from": position}


def only_types(*types: str) -> Json:
    return {"filter": json.dumps({"types": types})}


async def as_shown_at(client: MatrixClient, message: Event, moment: float) -> Event:
    """Return a message as it was at an earlier moment. Raises `Undecryptable`."""
    original = client.decrypt(message)
    async with contextlib.aclosing(paginate(client.api, message.room, {"dir": "b"}, message.id, EDIT)) as edits:
        async for edit in edits:
            if edit.sender == message.sender and edit.sent_at <= moment:
                return original.with_edit(client.decrypt(edit))
    return original


async def read(client: MatrixClient, at: Address, window: HistoryWindow) -> list[Quote]:
    me = (await client.api.session()).user
    parser = EventParser(client.settings, me, await client.rooms.members(at.chat), direct=at.direct)
    events = await _read_latest(client.api, at, window)
    if at.thread and (root := await client.fetch_raw(at.chat, at.thread)):
        events.append(root)
    elif at.thread and not events:
        raise Rejected("there is no such thread in this room")
    shown = (_as_shown(client, event) for event in reversed(events))  # within one millisecond, this is the order
    return window.select(parser.history_entry(event) for event in shown if is_message(event))


async def _read_latest(api: MatrixApi, at: Address, window: HistoryWindow) -> list[Event]:
    """Return the latest messages in the window, newest first, and still encrypted."""
    query: Json = {"dir": "b"}
    if not at.thread:
        query |= only_types(*_MESSAGE_TYPES) | await _position_after(api, at.chat, window.until)
    found: list[Event] = []
    threads, count = {at.thread}, 0
    async with contextlib.aclosing(paginate(api, at.chat, query, at.thread)) as events:
        async for event in events:
            count += 1
            if event.sent_at < window.since or len(found) >= window.limit or count > MAX_EVENTS:
                break
            is_too_new = window.until is not None and event.sent_at > window.until
            if is_too_new or event.is_redacted or event.related(EDIT):
                continue
            if (thread := event.related(THREAD)) and len(threads) <= window.max_threads:
                threads.add(thread)
            if thread in threads:
                found.append(event)
    return found


async def _position_after(api: MatrixApi, room: str, moment: float | None) -> Json:
    """Return where to start reading backwards, so as to skip what was sent after this moment."""
    if moment is None:
        return {}
    query: Json = {"ts": max(0, round(moment * 1000) + 1), "dir": "f"}
    following = await api.find("v1/rooms/{}/timestamp_to_event", room, query=query)
    if not following:
        return {}
    with contextlib.suppress(Rejected):  # the bot may not be allowed to see that event
        context = await api.call("GET", "v3/rooms/{}/context/{}", room, following["event_id"], query={"limit": 0})
        return {"from": get(context, str, "end")}
    return {}


def _as_shown(client: MatrixClient, event: Event) -> Event:
    try:
        return client.as_shown(event)
    except Undecryptable:
        return replace(event, type=MESSAGE, content=event.content | {"msgtype": "m.text", "body": _NO_KEY})
