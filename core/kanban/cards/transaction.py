"""How the rules reach a board: inside one transaction, as someone whose rights are checked on every card."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from core.base.errors import UserError
from core.kanban.cards.card import COLUMNS, DEFAULT_BOARD, Card, EventKind, Json, Status, encode_json
from core.platforms.types import OPERATOR, Address, Caller
from core.storage.dialect import AsyncTx, SqlStore, TxFunction, assignments_sql, fetch_value, insert

P = ParamSpec("P")
T = TypeVar("T")
BoardOperation: TypeAlias = Callable[Concatenate["BoardTx", P], Coroutine[Any, Any, T]]


class LeaseLost(UserError):
    """The writer's attempt is over, and the card may be someone else's by now."""


@dataclass(frozen=True)
class Actor:
    caller: Caller
    name: str  # signs comments
    chat: str = ""  # `platform:chat`
    direct: bool = True
    card: str = ""  # a worker's own,
    attempt: int | None = None  # and its lease on it

    @classmethod
    def in_chat(cls, caller: Caller, at: Address) -> Actor:
        return cls(caller, caller.name, f"{at.platform}:{at.chat}", at.direct)

    @classmethod
    def owner_of(cls, card: Card, name: str) -> Actor:
        """Whoever asked for a card, for work that is done on their behalf."""
        return cls(card.caller, name, card.chat, bool(card.direct))

    def may_change(self, card: Card) -> bool:
        return self.caller.is_admin or card.owner == self.caller.id

    def check_may_change(self, card: Card) -> None:
        if not self.may_change(card):
            raise UserError("Only an admin or the creator of {card} can change it.", card=card.id)

    def may_see(self, card: Card) -> bool:
        """In a group, even an admin is not shown what someone else asked for in private."""
        if card.owner == self.caller.id or (self.chat and card.chat == self.chat):
            return True
        return self.caller.is_admin and (self.direct or not card.is_private)


DISPATCHER = Actor(OPERATOR, "dispatcher")


@dataclass(frozen=True)
class BoardTx:
    sql: AsyncTx
    board: str
    actor: Actor = DISPATCHER
    _leased: dict[str, Card] = field(default_factory=dict)  # as `check_lease` read it, until something is changed

    @property
    def now(self) -> int:
        return int(self.sql.now)

    async def select_cards(self, where: str, *values: object) -> list[Card]:
        """With no check of the board or of the actor's rights."""
        return [Card(*row) for row in await self.sql.all(f"SELECT {COLUMNS} FROM cards WHERE {where}", *values)]

    async def get(self, card_id: str, *, lock: bool = False) -> Card:
        """Lock a card before writing anything about it."""
        leased, where = self._leased.get(card_id), "id = $1 FOR UPDATE" if lock else "id = $1"
        for card in [leased] if leased else await self.select_cards(where, card_id):
            if card.board == self.board and self.actor.may_see(card):
                return card
        raise UserError("There is no card {card} on this board.", card=card_id)

    async def lock_for_edit(self, card_id: str) -> Card:
        """Lock a card that the actor may change."""
        card = await self.get(card_id, lock=True)
        self.actor.check_may_change(card)
        return card

    async def lock_for_report(self, card_id: str) -> Card:
        """Lock a card that the actor may report on. For a worker that is its own."""
        if self.actor.card not in ("", card_id):
            raise UserError("A worker can do that only to its own card, {card}.", card=self.actor.card)
        return await self.lock_for_edit(card_id)

    async def check_lease(self) -> None:
        """Lock a worker's card, so that its attempt cannot end before this transaction does."""
        actor = self.actor
        for card in await self.select_cards("id = $1 AND attempt = $2 FOR UPDATE", actor.card, actor.attempt):
            self._leased[card.id] = card
            return
        raise LeaseLost(
            "Run {run} of {card} has ended, so nothing was changed.", run=str(actor.attempt), card=actor.card
        )

    async def update(self, card: Card, **values: object) -> None:
        await self.sql.run(f"UPDATE cards SET {assignments_sql(values)} WHERE id = $1", card.id, *values.values())
        self._leased.clear()
        for name, value in values.items():
            setattr(card, name, value)

    async def set_status(self, card: Card, status: Status, **values: object) -> None:
        """Whatever was true only of the old status is dropped."""
        fresh = {"attempt": None, "reason": None, "gave_up": False, "held": False, "not_before": None}
        stays_forced = bool(card.forced) and status in ("ready", "running")
        await self.update(card, status=status, since=self.now, **(fresh | {"forced": stays_forced} | values))

    async def add_event(
        self, card: Card, kind: EventKind, payload: Json | None = None, attempt: int | None = None
    ) -> None:
        values = {"card": card.id, "attempt": attempt, "kind": kind, "payload": encode_json(payload)}
        await insert(self.sql, "events", created_at=self.now, **values)
        self.sql.notify_on_commit = True


@dataclass(frozen=True)
class Board:
    """One board, as one actor may use it. Each call runs a rule in a transaction of its own."""

    store: SqlStore
    slug: str
    actor: Actor = DISPATCHER

    async def write(self, rule: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.store.write(self._transaction(lambda tx: rule(tx, *args, **kwargs), fenced=True))

    async def read(self, rule: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.store.read(self._transaction(lambda tx: rule(tx, *args, **kwargs), fenced=False))

    def with_author(self, name: str | None) -> Board:
        """Only an admin can sign with another name."""
        return replace(self, actor=replace(self.actor, name=name)) if name and self.actor.caller.is_admin else self

    def _transaction(self, rule: BoardOperation[[], T], *, fenced: bool) -> TxFunction[T]:
        async def work(tx: AsyncTx) -> T:
            query = "SELECT 1 FROM boards WHERE slug = $1 AND NOT archived"
            if self.slug != DEFAULT_BOARD and not await fetch_value(tx, query, self.slug):
                raise UserError("There is no board {slug}. `kanban boards` lists them.", slug=self.slug)
            desk = BoardTx(tx, self.slug, self.actor)
            if fenced and self.actor.attempt is not None:
                await desk.check_lease()
            return await rule(desk)

        return work
