"""How an agent's tools reach a board: as a card's worker, or for the person in a chat. Never with more rights."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import ParamSpec, TypeVar

from core.base.errors import UserError
from core.kanban.boards import parse_slug
from core.kanban.cards import creation, subscriptions
from core.kanban.cards.card import Card
from core.kanban.cards.creation import CardWorkspace, NewCard
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import Actor, Board, BoardOperation, BoardTx
from core.kanban.dispatch.source import WorkerActivity, card_source
from core.kanban.service import BoardService
from core.platforms.types import Address
from core.runs import rows
from core.runs.execution import Execution
from core.runs.run import SourceKind
from core.storage.sqlite import StorageError
from core.storage.tasks import retry_storage

P = ParamSpec("P")
T = TypeVar("T")


def is_worker(execution: Execution) -> bool:
    return execution.spec.source is SourceKind.CARD


@dataclass(frozen=True)
class AgentBoard:
    execution: Execution
    board: Board
    origin: Address | None = None  # the chat that it acts for, unless it is a worker

    @classmethod
    async def open(cls, execution: Execution, slug: str | None) -> "AgentBoard":
        services = execution.services
        if is_worker(execution):
            own = card_source(services).board_of(execution)
            return cls(execution, replace(own, slug=parse_slug(slug or own.slug)))
        if execution.payer.source == SourceKind.CARD:
            raise UserError("Only the card's own worker can use the board. Report back to it.")
        root = await services.db.read(partial(rows.get, run_id=execution.run.root)) if execution.run.root else None
        actor = Actor(execution.caller, execution.caller.name, direct=execution.session.direct)
        if origin := execution.spec.origin or (root.spec.origin if root else None):
            actor = replace(Actor.in_chat(execution.caller, origin), direct=execution.is_private)
        return cls(
            execution,
            Board(services.get(BoardService).store, parse_slug(slug or services.get(BoardService).current), actor),
            origin,
        )

    @property
    def subscriber(self) -> Subscriber | None:
        """The chat that is to hear about a new card, and the session there that is to be woken."""
        execution, services = self.execution, self.execution.services
        if not (execution.spec.origin and services.profile.settings.kanban.auto_subscribe_on_create):
            return None
        session = execution.session.id if execution.spec.source.is_conversation else None
        return services.get(BoardService).subscriber_for(execution.spec.origin, execution.caller, session)

    def card_id(self, named: str | None) -> str:
        if not (found := named or self.board.actor.card):
            raise UserError("A task_id is required.")
        return found

    def mask(self, value: T) -> T:
        masked: T = json.loads(self.execution.services.secrets.mask(json.dumps(value, ensure_ascii=False)))
        return masked

    async def run(self, rule: BoardOperation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A worker waits out an outage for as long as its lease lasts. A chat is told at once."""
        if is_worker(self.execution):
            return await retry_storage(lambda: self.board.write(rule, *args, **kwargs))
        try:
            return await self.board.write(rule, *args, **kwargs)
        except StorageError as failure:
            raise UserError("The board is unavailable. {cause}", cause=failure.text) from None

    async def run_final(self, rule: BoardOperation[[], Card]) -> Card:
        """For a rule that takes a card out of `running`. The dispatcher then lets its worker end by itself."""
        activity = (
            card_source(self.execution.services).activity[self.execution.run.id]
            if is_worker(self.execution)
            else WorkerActivity()
        )
        activity.is_finishing = True
        try:
            return await self.run(rule)
        except Exception:
            activity.is_finishing = False
            raise


async def create(
    tx: BoardTx, draft: NewCard, follower: Subscriber | None, *, inherits_workspace: bool
) -> tuple[Card, bool]:
    """Also returns whether a chat follows it. A worker's new card takes after the worker's own."""
    followers = [follower] if follower else []
    if tx.actor.card:
        (own,) = await tx.select_cards("id = $1", tx.actor.card)
        followers = await subscriptions.subscribers_of(tx, own)
        workspace = CardWorkspace.inherited_from(own) if inherits_workspace else draft.workspace
        plan = own.plan_id if own.board == tx.board else None
        draft = replace(draft, tenant=draft.tenant or own.tenant, workspace=workspace, plan=plan)
    else:  # a chain that one session makes is one plan, with one live message
        where = "id = ANY($1) AND session_id = $2 AND owner = $3"
        before = await tx.select_cards(where, list(draft.parents), draft.session, tx.actor.caller.id)
        draft = replace(draft, plan=before[0].plan_id if before else None)
    card = await creation.create(tx, draft)
    for each in followers:
        await subscriptions.add(tx, card, each)
    return card, bool(followers)
