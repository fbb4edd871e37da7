"""Transactions on a board. Each has an actor, whose rights are checked on every card that it reads or changes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from core.base.errors import UserError
from core.kanban.cards.card import COLUMNS, Card, EventKind, Json, Status, encode_json
from core.kanban.folders import DEFAULT_BOARD
from core.platforms.audience import TERMINAL, Audience
from core.platforms.types import OPERATOR, Address, Caller
from core.storage.dialect import AsyncTx, SqlStore, TxFunction, assignments_sql, fetch_value, insert

P = ParamSpec("P")
T = TypeVar("T")
BoardOperation: TypeAlias = Callable[Concatenate["BoardTx", P], Coroutine[Any, Any, T]]


class UnknownCard(UserError):
    """The card is not on this board, or the actor may not see it."""


class LeaseLost(UserError):
    """The writer's attempt has ended, and another worker may have the card by now."""


@dataclass(frozen=True)
class Actor:
    """Who acts on a board, and who will see the outcome."""

    caller: Caller
    name: str  # shown as the author of comments
    chat: str = ""  # `platform:chat`
    audience: Audience = TERMINAL
    is_agent: bool = False  # a model acts for the caller, and is not a person giving a command
    card: str = ""  # for a worker, its card
    attempt: int | None = None  # for a worker, the attempt whose lease it holds

    @classmethod
    def in_chat(cls, caller: Caller, at: Address) -> Actor:
        return cls(caller, caller.name, f"{at.platform}:{at.chat}", Audience.of(at, caller.id))

    @classmethod
    def owner_of(cls, card: Card, name: str) -> Actor:
        """Return the card's owner as an actor, for work that is done on their behalf."""
        return cls(card.caller, name, card.chat, card.readers, is_agent=True)

    @property
    def sees_every_card(self) -> bool:
        """An admin manages the whole board by command, in private. Their agent does not."""
        return self.caller.is_admin and self.audience.is_person and not self.is_agent

    def may_change(self, card: Card) -> bool:
        return self.caller.is_admin or card.owner == self.caller.id

    def check_may_change(self, card: Card) -> None:
        if not self.may_change(card):
            raise UserError("Only an admin or the creator of {card} can change it.", card=card.id)
        self.check_may_write_on(card)

    def check_may_write_on(self, card: Card) -> None:
        """Keep an agent's words from a card that other people read. Only a person may move them to another audience."""
        if self.is_agent and card.readers != self.audience:
            raise UserError("{card} has other readers than this chat. Change it with /kanban instead.", card=card.id)

    def may_see(self, card: Card) -> bool:
        """Whether the actor may read a card. In private, people also reach the cards that they made elsewhere."""
        is_own_in_private = self.audience.is_person and card.owner == self.caller.id
        return self.sees_every_card or is_own_in_private or self.audience.can_read(card.readers)


DISPATCHER = Actor(OPERATOR, "dispatcher")


@dataclass(frozen=True)
class BoardTx:
    """One transaction on one board, as one actor."""

    sql: AsyncTx
    board: str
    actor: Actor = DISPATCHER
    # Caches the card that `check_lease` read, until any card is updated.
    _leased: dict[str, Card] = field(default_factory=dict)
    given_content: dict[str, Card] = field(default_factory=dict)  # the cards that got the actor's words or files

    @property
    def now(self) -> int:
        return int(self.sql.now)

    async def select_cards(self, where: str, *values: object) -> list[Card]:
        """Return the cards that match a WHERE clause, without checking the board or the actor's rights."""
        return [Card(*row) for row in await self.sql.all(f"SELECT {COLUMNS} FROM cards WHERE {where}", *values)]

    async def get(self, card_id: str, *, lock: bool = False) -> Card:
        """Return a card that the actor may see. Pass `lock` before writing anything about it."""
        if leased := self._leased.get(card_id):
            cards = [leased]
        else:
            cards = await self.select_cards("id = $1 FOR UPDATE" if lock else "id = $1", card_id)
        if not (cards and cards[0].board == self.board and self.actor.may_see(cards[0])):
            raise UnknownCard("There is no card {card} on this board.", card=card_id)
        return cards[0]

    async def lock_for_edit(self, card_id: str) -> Card:
        """Lock a card that the actor may change."""
        card = await self.get(card_id, lock=True)
        self.actor.check_may_change(card)
        return card

    async def lock_for_report(self, card_id: str) -> Card:
        """Lock a card that the actor may report on. A worker may report only on its own card."""
        if self.actor.card not in ("", card_id):
            raise UserError("A worker can do that only to its own card, {card}.", card=self.actor.card)
        return await self.lock_for_edit(card_id)

    async def check_lease(self) -> None:
        """Raise `LeaseLost` if the worker's attempt has ended.

        Otherwise lock its card, so that the attempt cannot end before this transaction does.
        """
        actor = self.actor
        cards = await self.select_cards("id = $1 AND attempt = $2 FOR UPDATE", actor.card, actor.attempt)
        if not cards:
            raise LeaseLost(
                "Run {run} of {card} has ended, so nothing was changed.", run=str(actor.attempt), card=actor.card
            )
        self._leased[actor.card] = cards[0]

    async def update(self, card: Card, **values: object) -> None:
        """Set columns of a card, both in the database and on `card`."""
        await self.sql.run(f"UPDATE cards SET {assignments_sql(values)} WHERE id = $1", card.id, *values.values())
        self._leased.clear()
        for name, value in values.items():
            setattr(card, name, value)

    async def set_status(self, card: Card, status: Status, **values: object) -> None:
        """Change a card's status, and reset the fields that applied only to the old one."""
        reset = {"attempt": None, "reason": None, "gave_up": False, "held": False, "not_before": None}
        stays_forced = bool(card.forced) and status in ("ready", "running")
        await self.update(card, status=status, since=self.now, **(reset | {"forced": stays_forced} | values))

    def note_content(self, card: Card, *content: object) -> None:
        """Note that the actor has put words or a file on a card, unless all of `content` is empty."""
        if any(content):
            self.given_content[card.id] = card

    async def add_event(
        self, card: Card, kind: EventKind, payload: Json | None = None, attempt: int | None = None
    ) -> None:
        """Add an event to the card's history, and wake the board's listeners after the commit."""
        values = {"card": card.id, "attempt": attempt, "kind": kind, "payload": encode_json(payload)}
        await insert(self.sql, "events", created_at=self.now, **values)
        self.sql.notify_on_commit = True


@dataclass(frozen=True)
class Board:
    """One board, as one actor may use it. Each call runs an operation in a transaction of its own."""

    store: SqlStore
    slug: str
    actor: Actor = DISPATCHER
    on_content: Callable[[Card], Awaitable[None]] | None = None  # after a commit, for each of its `given_content`

    async def write(self, operation: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run an operation that writes. For a worker, its lease is checked first."""

        async def run(tx: BoardTx) -> tuple[T, BoardTx]:
            return await operation(tx, *args, **kwargs), tx

        result, committed = await self.store.write(self._transaction(run, fenced=True))
        if self.on_content:
            for card in committed.given_content.values():
                await self.on_content(card)
        return result

    async def read(self, operation: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.store.read(self._transaction(lambda tx: operation(tx, *args, **kwargs), fenced=False))

    def with_author(self, name: str | None) -> Board:
        """Return the board with another author name for comments. The name is ignored unless the actor is an admin."""
        return replace(self, actor=replace(self.actor, name=name)) if name and self.actor.caller.is_admin else self

    def _transaction(self, operation: BoardOperation[[], T], *, fenced: bool) -> TxFunction[T]:
        async def run(sql: AsyncTx) -> T:
            query = "SELECT 1 FROM boards WHERE slug = $1 AND NOT archived"
            if self.slug != DEFAULT_BOARD and not await fetch_value(sql, query, self.slug):
                raise UserError("There is no board {slug}. `kanban boards` lists them.", slug=self.slug)
            tx = BoardTx(sql, self.slug, self.actor)
            if fenced and self.actor.attempt is not None:
                await tx.check_lease()
            return await operation(tx)

        return run
