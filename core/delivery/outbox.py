"""The table of posts that wait to be delivered. A post is added in the same transaction as the change it reports."""

import logging
import os
import time
from dataclasses import dataclass, replace

from core.base.text import Phrase, Text
from core.delivery import readers, undelivered
from core.delivery.localize import Localizer, Ranges, parse_ranges
from core.delivery.markdown import beginning
from core.delivery.partial_markdown import open_fence
from core.delivery.splitting import last_break
from core.platforms.adapter import FAILURE_PREFIX, RenderedButton
from core.platforms.audience import Audience
from core.platforms.styled import StyledText
from core.platforms.types import Address, Post
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx
from core.storage.table_watcher import TableWatcher

log = logging.getLogger(__name__)

WITHHELD = Phrase("A message was withheld, because it belongs to another chat.")
ANONYMOUS_PREFIX = "once:"  # starts the generated slot of a post that was given none


@dataclass(frozen=True)
class OutboxMessage:
    """A post that has been translated and masked, ready to deliver. An empty one removes what its slot shows."""

    to: Address
    body: StyledText
    keys: tuple[tuple[RenderedButton, ...], ...] = ()  # rows of buttons
    files: tuple[str, ...] = ()
    markdown: Ranges = ()  # where the body is still Markdown source, because parsing must not hold up the database
    awaited_until: float = 0  # until then its sender is waiting for the outcome, so a failure needs no notice

    def parse(self) -> StyledText:
        """Return the body as it is to be shown."""
        return parse_ranges(self.body, self.markdown)

    def parse_beginning(self) -> tuple[StyledText, "OutboxMessage | None"]:
        """Like `parse`, with a limit on the work. Also return the rest as a message, if the limit left any."""
        text = self.body.text
        if (cut := len(beginning(text))) == len(text):
            return self.parse(), None
        cut = last_break(text, cut)
        before = tuple((start, min(end, cut)) for start, end in self.markdown if start < cut)
        # A code block that the cut divides is opened again.
        fence = "".join(open_fence(text[start:cut]) for start, end in self.markdown if start < cut < end)
        shift = len(fence) - cut
        after = tuple((start + shift if start >= cut else 0, end + shift) for start, end in self.markdown if end > cut)
        rest = replace(self, body=StyledText(fence) + self.body.slice(cut, len(text)), markdown=after)
        return parse_ranges(self.body.slice(0, cut), before), rest

    def with_prefix(self, prefix: StyledText) -> "OutboxMessage":
        shift = len(prefix.text)
        markdown = tuple((start + shift, end + shift) for start, end in self.markdown)
        return replace(self, body=prefix + self.body, markdown=markdown)


class Outbox:
    """Adds posts to the outbox, from any process. The `Sender` delivers them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.watcher = TableWatcher(services.db, services.home.runtime / "outbox")
        self._localizers: dict[str, tuple[object, Localizer]] = {}  # by platform, with the settings it was built from

    def put(
        self,
        tx: Tx,
        to: Address,
        post: Post,
        *,
        slot: str | None = None,
        audience: Audience | None = None,
        instead: Text = WITHHELD,
    ) -> None:
        """Queue a post. A slot names a place in the chat: a later post to it replaces the earlier post or preview.

        `audience` is the content's, unless the post was made for this chat. If the chat's readers are a wider audience,
        the post is refused, and they get only `instead`.
        """
        if audience and not readers.may_show(tx, to, audience):
            log.warning("A post of %s was withheld from %s %s", audience.key, to.platform, to.chat)
            post = Post(instead)
        self.put_message(tx, self.render(to, post), slot=slot)

    def put_message(self, tx: Tx, message: OutboxMessage, *, slot: str | None = None) -> int:
        """Queue a post that has already been rendered, and return its row's id."""
        row_id: int = tx.value(
            "INSERT INTO outbox (platform, slot, parcel, at) VALUES (?, ?, ?, ?) RETURNING id",
            message.to.platform,
            slot or ANONYMOUS_PREFIX + os.urandom(8).hex(),
            records.dump(message),
            time.time(),
        )
        self.watcher.mark_changed(tx)
        return row_id

    def remove(self, tx: Tx, to: Address, slot: str) -> None:
        """Queue the deletion of the messages that show a slot."""
        self.put(tx, to, Post(""), slot=slot)

    async def send(self, to: Address, post: Post, *, slot: str | None = None) -> None:
        """Queue a post in a transaction of its own."""
        await self._services.db.write(lambda tx: self.put(tx, to, post, slot=slot))

    def put_awaited(self, tx: Tx, to: Address, post: Post, seconds: float) -> int:
        """Queue a post whose outcome the caller will wait for with `undelivered.wait_for`, and return its id."""
        return self.put_message(tx, replace(self.render(to, post), awaited_until=time.time() + seconds))

    def resend(self, tx: Tx, row_id: int) -> None:
        """Queue a failed post again. It gets a new id, because the sender reads only the rows that are new."""
        copy = """
            INSERT INTO outbox (platform, slot, parcel, crashes, at)
            SELECT platform, slot, parcel, crashes, ? FROM outbox WHERE id = ? RETURNING slot
        """
        slot = tx.value(copy, time.time(), row_id)
        undelivered.delete(tx, row_id)
        # Allow more copies of a part that may have arrived. They are still marked as repeats.
        tx.run("UPDATE shown SET sends = 1 WHERE slot = ? AND ref IS NULL", slot)
        self.watcher.mark_changed(tx)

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
                marked = message.with_prefix(self.localizer(message.to.platform).repeat_notice)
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
        body, markdown = localizer.render_except_markdown(post.text)
        return OutboxMessage(to, body, localizer.render_buttons(post.buttons), tuple(map(str, post.files)), markdown)


def new_failure_slot() -> str:
    """Return a new slot for the message that a command failed. A terminal chat derives its exit code from it."""
    return FAILURE_PREFIX + os.urandom(8).hex()


def find_slot(tx: Tx, at: Address, ref: str) -> str | None:
    """Return the slot of one of the bot's messages, which tells what a reply to it or a press on it is about."""
    query = "SELECT slot FROM shown WHERE platform = ? AND chat = ? AND ref = ?"
    slot: str | None = tx.value(query, at.platform, at.chat, ref)
    return slot


def first_ref(tx: Tx, slot: str) -> str | None:
    """Return the ref of the first message that shows a slot, if one does."""
    ref: str | None = tx.value("SELECT ref FROM shown WHERE slot = ? AND ref IS NOT NULL ORDER BY part LIMIT 1", slot)
    return ref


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
