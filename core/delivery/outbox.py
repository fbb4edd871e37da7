"""Posts waiting to be delivered. A post is put here in the transaction that causes it."""

import os
import time
from dataclasses import dataclass, replace

from core.delivery.localize import Localizer
from core.platforms.adapter import FAILURE_PREFIX, RenderedButton
from core.platforms.styled import StyledText
from core.platforms.types import Address, Post
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx
from core.storage.table_watcher import TableWatcher

ANONYMOUS_PREFIX = "once:"  # a slot that no other post will use


@dataclass(frozen=True)
class OutboxMessage:
    """A post in its final words. An empty one removes what its slot shows."""

    to: Address
    body: StyledText
    keys: tuple[tuple[RenderedButton, ...], ...] = ()
    files: tuple[str, ...] = ()


class Outbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.watcher = TableWatcher(services.db, services.home.runtime / "outbox")
        self._localizers: dict[str, tuple[object, Localizer]] = {}  # each with the settings that it came from

    def put(self, tx: Tx, to: Address, post: Post, *, slot: str | None = None) -> None:
        """A slot names a place in the chat: a later post to it replaces the earlier one, or its preview."""
        self.put_message(tx, self.render(to, post), slot=slot)

    def put_message(self, tx: Tx, message: OutboxMessage, *, slot: str | None = None) -> None:
        tx.run(
            "INSERT INTO outbox (platform, slot, parcel, at) VALUES (?, ?, ?, ?)",
            message.to.platform,
            slot or ANONYMOUS_PREFIX + os.urandom(8).hex(),
            records.dump(message),
            time.time(),
        )
        self.watcher.mark_changed(tx)

    def remove(self, tx: Tx, to: Address, slot: str) -> None:
        self.put(tx, to, Post(""), slot=slot)

    async def send(self, to: Address, post: Post, *, slot: str | None = None) -> None:
        """`put`, for a caller with nothing else to write."""
        await self._services.db.write(lambda tx: self.put(tx, to, post, slot=slot))

    def mark_as_repeats(self, tx: Tx) -> None:
        """For a restored copy, whose original has probably sent all that waits here. An edit repeats nothing."""
        tx.run("DELETE FROM shown WHERE ref IS NULL AND slot IN (SELECT slot FROM outbox)")  # or it is marked twice
        query = "SELECT id, parcel FROM outbox WHERE failure IS NULL AND slot NOT IN (SELECT slot FROM shown)"
        for row, stored in tx.all(query):
            message = records.load(OutboxMessage, stored)
            if message.body.text or message.files:
                marked = replace(message, body=self.localizer(message.to.platform).repeat_notice + message.body)
                tx.run("UPDATE outbox SET parcel = ? WHERE id = ?", records.dump(marked), row)

    def localizer(self, platform: str) -> Localizer:
        settings = self._services.profile.settings
        if (known := self._localizers.get(platform)) is None or known[0] is not settings:
            known = settings, Localizer(settings.display_for(platform).language, self._services.secrets)
            self._localizers[platform] = known
        return known[1]

    def render(self, to: Address, post: Post) -> OutboxMessage:
        wording = self.localizer(to.platform)
        return OutboxMessage(
            to, wording.render(post.text), wording.render_buttons(post.buttons), tuple(map(str, post.files))
        )


def new_failure_slot() -> str:
    """A new one for word that a command failed, from which a terminal takes its exit code."""
    return FAILURE_PREFIX + os.urandom(8).hex()


def find_slot(tx: Tx, at: Address, ref: str) -> str | None:
    """The slot that one of the bot's messages belongs to: what a reply to it, or a press on it, is about."""
    query = "SELECT slot FROM shown WHERE platform = ? AND chat = ? AND ref = ?"
    slot: str | None = tx.value(query, at.platform, at.chat, ref)
    return slot


def has_slot(tx: Tx, slot: str) -> bool:
    """Return whether a message for this slot is still undelivered, whether queued or failed."""
    return bool(tx.value("SELECT 1 FROM outbox WHERE slot = ?", slot))


def failure_of(tx: Tx, slot: str) -> str | None:
    """Return why the slot's message could not be delivered, if it failed."""
    failure: str | None = tx.value("SELECT failure FROM outbox WHERE slot = ?", slot)
    return failure


def list_chats(tx: Tx, platform: str) -> set[str]:
    """Return the platform's chats that have an undelivered message."""
    query = "SELECT DISTINCT json_extract(parcel, '$.to.chat') FROM outbox WHERE platform = ?"
    return {chat for (chat,) in tx.all(query, platform)}


def delete_chat(tx: Tx, platform: str, chat: str) -> None:
    """Delete a chat's undelivered messages, and the record of what it shows."""
    tx.run("DELETE FROM outbox WHERE platform = ? AND json_extract(parcel, '$.to.chat') = ?", platform, chat)
    tx.run("DELETE FROM shown WHERE platform = ? AND chat = ?", platform, chat)


def delete_failed(tx: Tx, *, before: float) -> None:
    tx.run("DELETE FROM outbox WHERE failure IS NOT NULL AND at < ?", before)


def delete_shown(tx: Tx, *, before: float) -> None:
    """Delete the records of old platform messages, except those whose slot still has a message in the outbox."""
    tx.run("DELETE FROM shown WHERE at < ? AND slot NOT IN (SELECT slot FROM outbox)", before)
