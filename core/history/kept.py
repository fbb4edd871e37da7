"""Keeps the messages of rooms whose platform gives bots no history.

Anyone can add a bot to a group, so a room is kept only while the bot or an admitted person has a message in it.
"""

import time
from dataclasses import replace

from core.base.durations import DAY
from core.base.text import shorten
from core.platforms.adapter import HistoryWindow, ReadsHistory
from core.platforms.incoming import IncomingMessage, Quote
from core.platforms.types import Address
from core.services import Services
from core.settings.effective import history_days
from core.storage import records
from core.storage.sqlite import Tx

MAX_MESSAGES = 20_000  # in one room
MAX_CHARACTERS = 20_000  # of one message

_IN_CHAT = "platform = ?1 AND chat = ?2"


def applies_to(services: Services, at: Address) -> bool:
    """Return whether this chat's history has to come from here, because its platform gives none."""
    adapter = services.adapters.get(at.platform)
    return not (at.direct or adapter is None or isinstance(adapter, ReadsHistory))


def is_on(services: Services, at: Address) -> bool:
    return applies_to(services, at) and history_days(services.profile.settings, at) > 0


def add_message(services: Services, tx: Tx, message: IncomingMessage, *, is_admitted: bool) -> None:
    """Keep a message, or apply an edit to one that is kept."""
    to, author = message.to, message.sender
    if not to.reply_to:  # a slash command that left no message
        return
    sent_at = message.sent_at or time.time()
    quote = Quote(to.reply_to, author.name, message.text, False, message.attachments, author.id, sent_at, to.thread)
    if message.edited_at:
        query = f"UPDATE kept_messages SET body = ?4 WHERE {_IN_CHAT} AND ref = ?3"
        tx.run(query, to.platform, to.chat, quote.ref, _dump(services, quote))
    elif is_admitted or _is_in_use(tx, to):
        _insert(services, tx, to, quote, is_admitted=is_admitted, slot=None)


def set_post(services: Services, tx: Tx, to: Address, slot: str, ref: str | None, text: str) -> None:
    """Keep what one of the bot's slots shows now. `ref` is that of its first message, or None if it was removed."""
    first_sent_at = tx.value("DELETE FROM kept_messages WHERE slot = ? RETURNING at", slot)
    if ref is not None:
        quote = Quote(ref, "", text, ours=True, sent_at=first_sent_at or time.time(), thread=to.thread)
        _insert(services, tx, to, quote, is_admitted=True, slot=slot)


def read(services: Services, tx: Tx, at: Address, window: HistoryWindow) -> list[Quote]:
    """Return messages of a chat or of one thread, in the order in which they were heard."""
    query = f"""
        SELECT body FROM kept_messages WHERE {_IN_CHAT} AND (thread = ?3 OR ?4) AND at >= ?5 AND at <= coalesce(?6, at)
        ORDER BY id DESC LIMIT ?7
    """
    all_threads = not at.thread and window.max_threads > 0
    since = max(window.since, _oldest_allowed(services, at, time.time()))
    found = tx.all(query, at.platform, at.chat, at.thread, all_threads, since, window.until, window.limit)
    return [records.load(Quote, body) for (body,) in reversed(found)]


def count(tx: Tx, at: Address) -> int:
    return int(tx.value(f"SELECT count(*) FROM kept_messages WHERE {_IN_CHAT}", at.platform, at.chat))


def list_chats(tx: Tx) -> list[Address]:
    return [Address(*row) for row in tx.all("SELECT DISTINCT platform, chat FROM kept_messages")]


def delete_chat(tx: Tx, at: Address, *, author: str | None = None) -> int:
    """Delete a chat's messages, or only one user's, and return how many there were."""
    query = f"DELETE FROM kept_messages WHERE {_IN_CHAT} AND author = coalesce(?3, author)"
    return tx.run(query, at.platform, at.chat, author).rowcount


def delete_written_by(tx: Tx, person: str) -> None:
    tx.run("DELETE FROM kept_messages WHERE platform || ':' || author = ?", person)


def delete_old(services: Services, tx: Tx, now: float) -> None:
    """Delete what is past its room's retention time, or over the limit for one room."""
    newest_excess = f"SELECT id FROM kept_messages WHERE {_IN_CHAT} ORDER BY id DESC LIMIT 1 OFFSET {MAX_MESSAGES}"
    query = f"DELETE FROM kept_messages WHERE {_IN_CHAT} AND (at < ?3 OR id <= ({newest_excess}))"
    for at in list_chats(tx):
        tx.run(query, at.platform, at.chat, _oldest_allowed(services, at, now))


def _oldest_allowed(services: Services, at: Address, now: float) -> float:
    return now - history_days(services.profile.settings, at) * DAY


def _is_in_use(tx: Tx, at: Address) -> bool:
    return bool(tx.value(f"SELECT 1 FROM kept_messages WHERE {_IN_CHAT} AND admitted LIMIT 1", at.platform, at.chat))


def _insert(services: Services, tx: Tx, at: Address, quote: Quote, *, is_admitted: bool, slot: str | None) -> None:
    query = """
        INSERT OR IGNORE INTO kept_messages (platform, chat, thread, ref, author, admitted, slot, body, at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    """
    place = (at.platform, at.chat, at.thread, quote.ref)
    tx.run(query, *place, quote.author_id, is_admitted, slot, _dump(services, quote), quote.sent_at)


def _dump(services: Services, quote: Quote) -> str:
    text = shorten(services.secrets.mask(quote.text), MAX_CHARACTERS, whole="the chat")
    return records.dump(replace(quote, text=text))
