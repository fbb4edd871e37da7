"""Gives an agent's tools access to a board, with the rights of the card's owner or of the person in the chat."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from core.base.errors import UserError
from core.kanban.boards import parse_slug
from core.kanban.cards import creation, subscriptions
from core.kanban.cards.card import Card
from core.kanban.cards.creation import CardWorkspace, NewCard
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import Actor, Board, BoardOperation, BoardTx
from core.kanban.service import BoardService
from core.platforms.types import Address
from core.runs import rows
from core.runs.execution import Execution
from core.runs.run import SourceKind
from core.storage.sqlite import StorageError
from core.storage.tasks import retry_storage

if TYPE_CHECKING:
    from core.kanban.dispatch.source import CardSource

P = ParamSpec("P")
T = TypeVar("T")


def is_worker(execution: Execution) -> bool:
    return execution.spec.source is SourceKind.CARD


def card_source(execution: Execution) -> CardSource:
    from core.kanban.dispatch.source import CardSource

    return execution.services.get(CardSource)


@dataclass(frozen=True)
class AgentBoard:
    """A board as one execution may use it."""

    execution: Execution
    board: Board
    origin: Address | None = None  # the chat that the agent acts for; None for a worker

    @classmethod
    async def open(cls, execution: Execution, slug: str | None) -> AgentBoard:
        """Open the board `slug`, or the default for this execution. A worker's subagents get no access."""
        services = execution.services
        if is_worker(execution):
            own = card_source(execution).board_of(execution)
            return cls(execution, replace(own, slug=parse_slug(slug or own.slug)))
        if execution.payer.source == SourceKind.CARD:
            raise UserError("Only the card's own worker can use the board. Report back to it.")
        root = await services.db.read(partial(rows.get, run_id=execution.run.root)) if execution.run.root else None
        origin = execution.spec.origin or (root.spec.origin if root else None)
        chat = f"{origin.platform}:{origin.chat}" if origin else ""
        actor = Actor(execution.caller, execution.caller.name, chat, execution.audience, is_agent=True)
        boards = services.get(BoardService)
        return cls(execution, Board(boards.store, parse_slug(slug or boards.current), actor), origin)

    @property
    def subscriber(self) -> Subscriber | None:
        """The chat to subscribe to a new card, with the session to wake when the card has an outcome."""
        execution, services = self.execution, self.execution.services
        if not (execution.spec.origin and services.profile.settings.kanban.auto_subscribe_on_create):
            return None
        session = execution.session.id if execution.spec.source.is_conversation else None
        return services.get(BoardService).subscriber_for(execution.spec.origin, execution.caller, session)

    def card_id(self, named: str | None) -> str:
        """Return the id that the tool was given, or else that of the worker's own card."""
        if not (found := named or self.board.actor.card):
            raise UserError("A task_id is required.")
        return found

    def mask(self, value: T) -> T:
        """Mask the secrets anywhere in a JSON value."""
        masked: T = json.loads(self.execution.services.secrets.mask(json.dumps(value, ensure_ascii=False)))
        return masked

    async def run(self, operation: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run an operation in a write transaction.

        If the database is down, a worker retries for as long as its lease lasts, while the agent in a chat gets an
        error at once.
        """
        if is_worker(self.execution):
            return await retry_storage(lambda: self.board.write(operation, *args, **kwargs))
        try:
            return await self.board.write(operation, *args, **kwargs)
        except StorageError as error:
            raise UserError("The board is unavailable. {cause}", cause=error.text) from None

    async def run_final(self, operation: BoardOperation[[], Card]) -> Card:
        """Run an operation that takes a card out of `running`.

        The dispatcher then lets the worker finish by itself instead of stopping it.
        """
        if not is_worker(self.execution):
            return await self.run(operation)
        activity = card_source(self.execution).activity[self.execution.run.id]
        activity.is_finishing = True
        try:
            return await self.run(operation)
        except Exception:
            activity.is_finishing = False
            raise


async def create(
    tx: BoardTx, new_card: NewCard, subscriber: Subscriber | None, *, inherits_workspace: bool
) -> tuple[Card, bool]:
    """Create a card for an agent.

    Return it, and whether any chat is subscribed to it. A card that a worker creates inherits the tenant, plan,
    repository and subscribers of the worker's own card.
    """
    if subscriber and new_card.repo:  # the board tells the chat of each round, which leaves the agent nothing to add
        subscriber = replace(subscriber, session=None)
    subscribers = [subscriber] if subscriber else []
    if tx.actor.card:
        (own_card,) = await tx.select_cards("id = $1", tx.actor.card)
        subscribers = await subscriptions.subscribers_of(tx, own_card)
        workspace = CardWorkspace.inherited_from(own_card) if inherits_workspace else new_card.workspace
        plan = own_card.plan_id if own_card.board == tx.board else None
        repo = new_card.repo or (own_card.repo if inherits_workspace else None)
        tenant = new_card.tenant or own_card.tenant
        new_card = replace(new_card, tenant=tenant, workspace=workspace, repo=repo, plan=plan)
    else:  # dependent cards from one session form one plan, which has one live message
        where = "id = ANY($1) AND session_id = $2 AND audience = $3 AND owner = $4"
        parents = await tx.select_cards(
            where, list(new_card.parents), new_card.session, tx.actor.audience.key, tx.actor.caller.id
        )
        new_card = replace(new_card, plan=parents[0].plan_id if parents else None)
    card = await creation.create(tx, new_card)
    for each in subscribers:
        await subscriptions.add(tx, card, each)
    return card, bool(subscribers)
