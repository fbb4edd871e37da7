"""The table of posts that wait to be delivered. A post is added in the same transaction as the change it reports."""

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

ANONYMOUS_PREFIX = "once:"  # starts the generated slot of a post that was given none


@dataclass(frozen=True)
class OutboxMessage:
    """A post that has been translated and masked, ready to deliver. An empty one removes what its slot shows."""

    to: Address
    body: StyledText
    keys: tuple[tuple[RenderedButton, ...], ...] = ()  # rows of buttons
    files: tuple[str, ...] = ()


class Outbox:
    """Adds posts to the outbox, from any process. The `Sender` delivers them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.watcher = TableWatcher(services.db, services.home.runtime / "outbox")
        self._localizers: dict[str, tuple[object, Localizer]] = {}  # by platform, with the settings it was built from

    def put(self, tx: Tx, to: Address, post: Post, *, slot: str | None = None) -> None:
        """Queue a post. A slot names a place in the chat: a later post to it replaces the earlier post or preview."""
        self.put_message(tx, self.render(to, post), slot=slot)

    def put_message(self, tx: Tx, message: OutboxMessage, *, slot: str | None = None) -> None:
        """Queue a post that has already been rendered."""
        tx.run(
            "INSERT INTO outbox (platform, slot, parcel, at) VALUES (?, ?, ?, ?)",
            message.to.platform,
            slot or ANONYMOUS_PREFIX + os.urandom(8).hex(),
            records.dump(message),
            time.time(),
        )
        self.watcher.mark_changed(tx)

    def remove(self, tx: Tx, to: Address, slot: str) -> None:
        """Queue the deletion of the messages that show a slot."""
        self.put(tx, to, Post(""), slot=slot)

    async def send(self, to: Address, post: Post, *, slot: str | None = None) -> None:
        """Queue a post in a transaction of its own."""
        await self._services.db.write(lambda tx: self.put(tx, to, post, slot=slot))

    def mark_as_repeats(self, tx: Tx) -> None:
        """Add the repeat notice to every queued message, after a backup has been restored.

        The original installation has probably sent them already. Edits of shown messages need no notice.
        """
        # Forget unconfirmed sends, or the sender would add a second repeat notice.
        tx.run("DELETE FROM shown WHERE ref IS NULL AND slot IN (SELECT slot FROM outbox)")
        query = "SELECT id, parcel FROM outbox WHERE failure IS NULL AND slot NOT IN (SELECT slot FROM shown)"
        for row_id, stored_json in tx.all(query):
            message = records.load(OutboxMessage, stored_json)
            if message.body.text or message.files:
                marked = replace(message, body=self.localizer(message.to.platform).repeat_notice + message.body)
                tx.run("UPDATE outbox SET parcel = ? WHERE id = ?", records.dump(marked), row_id)

    def localizer(self, platform: str) -> Localizer:
        """Return the localizer for a platform's configured language."""
        settings = self._services.profile.settings
        built_from, localizer = self._localizers.get(platform, (None, None))
        if localizer is None or built_from is not settings:
            localizer = Localizer(settings.display_for(platform).language, self._services.secrets)
            self._localizers[platform] = settings, localizer
        return localizer

    def render(self, to: Address, post: Post) -> OutboxMessage:
        """Translate a post for its destination, and mask the secrets in it."""
        localizer = self.localizer(to.platform)
        return OutboxMessage(
            to, localizer.render(post.text), localizer.render_buttons(post.buttons), tuple(map(str, post.files))
        )


def new_failure_slot() -> str:
    """Return a new slot for the message that a command failed. A terminal chat derives its exit code from it."""
    return FAILURE_PREFIX + os.urandom(8).hex()


def find_slot(tx: Tx, at: Address, ref: str) -> str | None:
    """Return the slot of one of the bot's messages, which tells what a reply to it or a press on it is about."""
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
