"""Reads a channel's or a thread's earlier messages."""

import asyncio
import contextlib
import math
from dataclasses import replace

from adapters.slack.api import Json, SlackApi
from adapters.slack.parsing import EventParser
from core.platforms.adapter import HistoryWindow, RateLimited
from core.platforms.incoming import Quote
from core.platforms.types import Address


async def read(api: SlackApi, parser: EventParser, at: Address, window: HistoryWindow) -> list[Quote]:
    if at.thread:
        found = await _read_thread(api, at.chat, at.thread, window)
    else:
        found = await _read_channel(api, at.chat, window)
    by_ts = {each["ts"]: each for each in found if parser.is_user_message(each) or parser.is_own_message(each)}
    selected = window.select(Quote(ts, "", "", sent_at=float(ts)) for ts in by_ts)  # parsing can call Slack
    return [await _parse(parser, at.chat, by_ts[each.ref]) for each in selected]


async def read_back_to(
    api: SlackApi, chat: str, since: float, until: float | None = None, limit: float = math.inf
) -> list[Json]:
    """Return a chat's messages outside threads, newest first, to the end of the page that passes `since` or `limit`.

    History omits replies, and lists a thread at the time of its first message. So the older messages on the last page
    are kept: they show which of their threads have new replies.
    """
    pages = api.pages("conversations.history", "messages", channel=chat, **_bounds(0, until))
    found: list[Json] = []
    async with contextlib.aclosing(pages):
        async for page in pages:
            found += page
            if len(found) > limit or (page and float(page[-1]["ts"]) < since):
                break
    return found


async def _read_channel(api: SlackApi, chat: str, window: HistoryWindow) -> list[Json]:
    found = await read_back_to(api, chat, window.since, window.until, window.limit)
    roots = [each for each in found if float(each.get("latest_reply", -math.inf)) >= window.since]
    latest = sorted(roots, key=lambda root: float(root["latest_reply"]), reverse=True)[: window.max_threads]
    threads = await asyncio.gather(*(_read_thread(api, chat, root["ts"], window) for root in latest))
    return [*found, *(reply for thread in threads for reply in thread)]


async def _read_thread(api: SlackApi, chat: str, thread: str, window: HistoryWindow) -> list[Json]:
    if not api.limiters["conversations.replies"].has_capacity:  # a turn must not wait for up to a minute
        raise RateLimited(60)
    bounds = _bounds(window.since, window.until)
    return [each async for each in api.paginate("conversations.replies", "messages", channel=chat, ts=thread, **bounds)]


def _bounds(since: float, until: float | None) -> dict[str, str | None]:
    """Slack leaves out both ends, so each is moved by a second."""
    return {
        "oldest": f"{since - 1:.6f}" if since > 1 else None,
        "latest": None if until is None else f"{until + 1:.6f}",
    }


async def _parse(parser: EventParser, chat: str, message: Json) -> Quote:
    ts, thread = message["ts"], message.get("thread_ts", "")
    link = f"{parser.workspace_url}archives/{chat}/p{ts.replace('.', '')}"
    if thread not in ("", ts):
        link += f"?thread_ts={thread}"
    quote = await parser.parse_quote(message)
    return replace(quote, author_id=message.get("user", ""), sent_at=float(ts), thread=thread, link=link)
