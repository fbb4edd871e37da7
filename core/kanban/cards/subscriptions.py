"""Subscriptions of chats to cards. Each has a cursor that marks the last event relayed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace

from core.base.errors import UserError
from core.kanban.cards.card import Card, EventKind, Json
from core.kanban.cards.transaction import BoardTx
from core.platforms.audience import Audience
from core.platforms.types import Address
from core.storage.dialect import Row, fetch_value, insert


@dataclass(frozen=True)
class Subscriber:
    """A chat that follows a card. The fields are columns of `subscriptions`, explained in the schema."""

    platform: str
    chat: str
    thread: str = ""
    direct: bool = False
    reply_to: str = ""
    user_id: str | None = None
    notifier_profile: str | None = None
    notifier_machine: str | None = None
    session: str | None = None
    live: bool = False
    quiet: bool = False
    private_thread: bool = False

    @classmethod
    def from_row(cls, row: Row) -> Subscriber:
        values: Json = {field.name: row[field.name] for field in fields(cls)}
        values |= {name: bool(values[name]) for name in ("direct", "live", "quiet", "private_thread")}
        return cls(**values)

    @property
    def address(self) -> Address:
        return Address(
            self.platform, self.chat, self.thread, self.direct, self.reply_to, private_thread=self.private_thread
        )

    @property
    def key(self) -> str:
        return f"{self.platform}:{self.chat}:{self.thread}"

    def as_quiet(self) -> Subscriber:
        """Return a subscriber that is not notified when the card is completed."""
        return replace(self, quiet=True)


async def add(tx: BoardTx, card: Card, subscriber: Subscriber, after: int = 0) -> None:
    """Subscribe a chat to a card's events after the id `after`, merging with any subscription that it has."""
    values = asdict(subscriber) | {"card": card.id, "created_at": tx.now, "last_event_id": after}
    on_conflict = (
        "ON CONFLICT (card, platform, chat, thread) DO UPDATE SET quiet = subscriptions.quiet AND excluded.quiet"
    )
    await insert(tx.sql, "subscriptions", f"{on_conflict}, live = subscriptions.live OR excluded.live", **values)


async def subscribers_of(tx: BoardTx, card: Card) -> list[Subscriber]:
    query = "SELECT * FROM subscriptions WHERE card = $1 ORDER BY created_at, platform, chat, thread"
    return [Subscriber.from_row(row) for row in await tx.sql.all(query, card.id)]


async def subscribe(tx: BoardTx, card_id: str, subscriber: Subscriber) -> Card:
    """Subscribe a chat to a card's future events.

    A live message shows the whole plan, so a live subscriber also follows the plan's other open steps.
    """
    card = await tx.get(card_id, lock=True)
    steps = (
        await tx.select_cards("(id = $1 OR plan = $1) AND id != $2", card.plan_id, card.id) if subscriber.live else []
    )
    for step in [card, *(step for step in steps if step.is_open)]:
        latest = await fetch_value(tx.sql, "SELECT coalesce(max(id), 0) FROM events WHERE card = $1", step.id)
        has_children = await fetch_value(tx.sql, "SELECT 1 FROM links WHERE parent = $1 LIMIT 1", step.id)
        await add(tx, step, subscriber.as_quiet() if has_children and step is not card else subscriber, latest)
    if subscriber.live:
        await tx.add_event(card, EventKind.SUBSCRIBED, {"platform": subscriber.platform})
    return card


async def unsubscribe(tx: BoardTx, card_id: str, subscriber: Subscriber) -> Card:
    """Unsubscribe a chat from a card and from the steps of its plan."""
    card = await tx.get(card_id, lock=True)
    subscribed_by = {each.key: each.user_id for each in await subscribers_of(tx, card)}
    if subscribed_by.get(subscriber.key, subscriber.user_id) != subscriber.user_id:
        tx.actor.check_may_change(card)  # otherwise anyone could keep the card's approval requests from the chat
    query = """
        DELETE FROM subscriptions WHERE card IN (SELECT id FROM cards WHERE id = $1 OR plan = $1)
        AND platform = $2 AND chat = $3 AND thread = $4 RETURNING 1
    """
    if not await tx.sql.all(query, card.id, subscriber.platform, subscriber.chat, subscriber.thread):
        raise UserError("That chat is not subscribed to {card}.", card=card.id)
    return card


async def keep_within(tx: BoardTx, card: Card, audience: Audience) -> None:
    """Unsubscribe the chats outside a card's new audience, except its owner's private one."""
    query = "DELETE FROM subscriptions WHERE card = $1 AND platform = $2 AND chat = $3 AND thread = $4"
    for each in await subscribers_of(tx, card):
        person = f"{each.platform}:{each.user_id}"
        if not (Audience.of(each.address, person).can_read(audience) or (each.direct and person == card.owner)):
            await tx.sql.all(query, card.id, each.platform, each.chat, each.thread)


async def list_subscriptions(tx: BoardTx, card_id: str | None) -> list[Json]:
    if card_id:
        await tx.get(card_id)
    query = """
        SELECT card AS task_id, platform, s.chat AS chat_id, thread AS thread_id, user_id, notifier_profile,
            s.created_at, last_event_id
        FROM subscriptions AS s JOIN cards ON cards.id = card WHERE board = $1 AND card = coalesce($2, card)
        ORDER BY seq, platform, s.chat, thread
    """
    return [dict(row) for row in await tx.sql.all(query, tx.board, card_id)]
