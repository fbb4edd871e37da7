"""Which chats are told about which cards. Each subscription has a cursor into its card's events."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace

from core.board.cards import Card, EventKind, Json
from core.board.desk import Desk
from core.chat.vocabulary import Address
from core.refusal import Refusal
from core.storage.portable import Row, first, insert


@dataclass(frozen=True)
class Follower:
    """Columns of `subscriptions`, where they are explained."""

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

    @classmethod
    def of(cls, row: Row) -> Follower:
        values: Json = {field.name: row[field.name] for field in fields(cls)}
        values |= {name: bool(values[name]) for name in ("direct", "live", "quiet")}
        return cls(**values)

    @property
    def address(self) -> Address:
        return Address(self.platform, self.chat, self.thread, self.direct, self.reply_to)

    @property
    def place(self) -> str:
        return f"{self.platform}:{self.chat}:{self.thread}"

    def quietly(self) -> Follower:
        return replace(self, quiet=True)


async def add(desk: Desk, card: Card, follower: Follower, after: int = 0) -> None:
    values = asdict(follower) | {"card": card.id, "created_at": desk.now, "last_event_id": after}
    ending = "ON CONFLICT (card, platform, chat, thread) DO UPDATE SET quiet = subscriptions.quiet AND excluded.quiet"
    await insert(desk.tx, "subscriptions", f"{ending}, live = subscriptions.live OR excluded.live", **values)


async def followers(desk: Desk, card: Card) -> list[Follower]:
    query = "SELECT * FROM subscriptions WHERE card = $1 ORDER BY created_at, platform, chat, thread"
    return [Follower.of(row) for row in await desk.tx.all(query, card.id)]


async def subscribe(desk: Desk, card_id: str, follower: Follower) -> Card:
    """From now on. A live message shows the card's whole plan, so it follows the other steps too."""
    card = await desk.see(card_id, lock=True)
    steps = await desk.cards("(id = $1 OR plan = $1) AND id != $2", card.lead, card.id) if follower.live else []
    for step in [card, *(step for step in steps if step.is_open)]:
        latest = await first(desk.tx, "SELECT coalesce(max(id), 0) FROM events WHERE card = $1", step.id)
        leads_on = await first(desk.tx, "SELECT 1 FROM links WHERE parent = $1 LIMIT 1", step.id)
        await add(desk, step, follower.quietly() if leads_on and step is not card else follower, latest)
    if follower.live:
        await desk.note(card, EventKind.SUBSCRIBED, {"platform": follower.platform})
    return card


async def unsubscribe(desk: Desk, card_id: str, follower: Follower) -> Card:
    card = await desk.see(card_id, lock=True)
    subscribers = {each.place: each.user_id for each in await followers(desk, card)}
    if subscribers.get(follower.place, follower.user_id) != follower.user_id:
        desk.actor.check_may_change(card)  # or anyone could keep its requests for approval from the chat
    query = """
        DELETE FROM subscriptions WHERE card IN (SELECT id FROM cards WHERE id = $1 OR plan = $1)
        AND platform = $2 AND chat = $3 AND thread = $4 RETURNING 1
    """
    if not await desk.tx.all(query, card.id, follower.platform, follower.chat, follower.thread):
        raise Refusal("That chat is not subscribed to {card}.", card=card.id)
    return card


async def listed(desk: Desk, card_id: str | None) -> list[Json]:
    if card_id:
        await desk.see(card_id)
    query = """
        SELECT card AS task_id, platform, s.chat AS chat_id, thread AS thread_id, user_id, notifier_profile,
            s.created_at, last_event_id
        FROM subscriptions AS s JOIN cards ON cards.id = card WHERE board = $1 AND card = coalesce($2, card)
        ORDER BY seq, platform, s.chat, thread
    """
    return [dict(row) for row in await desk.tx.all(query, desk.board, card_id)]
