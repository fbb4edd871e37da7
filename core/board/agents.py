"""How an agent's tools reach a board: as a card's worker, or for the person in a chat. Never with more rights."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import ParamSpec, TypeVar

from core.agent.turn import Turn
from core.board import drafts, subscriptions
from core.board.boards import slug_of
from core.board.cards import Card
from core.board.desk import Actor, Board, Desk, Rule
from core.board.drafts import Draft, Workspace
from core.board.service import BoardService
from core.board.subscriptions import Follower
from core.board.worker import Activity, card_source
from core.chat.vocabulary import Address
from core.refusal import Refusal
from core.runs import rows
from core.runs.run import SourceKind
from core.storage.sqlite import StorageFailure
from core.tasks import persistently

P = ParamSpec("P")
T = TypeVar("T")


def is_worker(turn: Turn) -> bool:
    return turn.work.source is SourceKind.CARD


@dataclass(frozen=True)
class Access:
    turn: Turn
    board: Board
    origin: Address | None = None  # the chat that it acts for, unless it is a worker

    @classmethod
    async def open(cls, turn: Turn, slug: str | None) -> "Access":
        services = turn.services
        if is_worker(turn):
            own = card_source(services).board_of(turn)
            return cls(turn, replace(own, slug=slug_of(slug or own.slug)))
        if turn.payer.source == SourceKind.CARD:
            raise Refusal("Only the card's own worker can use the board. Report back to it.")
        root = await services.db.read(partial(rows.get, run_id=turn.run.root)) if turn.run.root else None
        actor = Actor(turn.caller, turn.caller.name, direct=turn.session.direct)
        if origin := turn.work.origin or (root.work.origin if root else None):
            actor = replace(Actor.in_chat(turn.caller, origin), direct=turn.in_private)
        return cls(
            turn,
            Board(services.get(BoardService).store, slug_of(slug or services.get(BoardService).current), actor),
            origin,
        )

    @property
    def follower(self) -> Follower | None:
        """The chat that is to hear about a new card, and the session there that is to be woken."""
        turn, services = self.turn, self.turn.services
        if not (turn.work.origin and services.profile.settings.kanban.auto_subscribe_on_create):
            return None
        session = turn.session.id if turn.work.source.is_conversation else None
        return services.get(BoardService).follower(turn.work.origin, turn.caller, session)

    def card(self, named: str | None) -> str:
        if not (found := named or self.board.actor.card):
            raise Refusal("A task_id is required.")
        return found

    def mask(self, value: T) -> T:
        masked: T = json.loads(self.turn.services.secrets.mask(json.dumps(value, ensure_ascii=False)))
        return masked

    async def run(self, rule: Rule[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A worker waits out an outage for as long as its lease lasts. A chat is told at once."""
        if is_worker(self.turn):
            return await persistently(lambda: self.board.write(rule, *args, **kwargs))
        try:
            return await self.board.write(rule, *args, **kwargs)
        except StorageFailure as failure:
            raise Refusal("The board is unavailable. {cause}", cause=failure.text) from None

    async def settle(self, rule: Rule[[], Card]) -> Card:
        """For a rule that takes a card out of `running`. The dispatcher then lets its worker end by itself."""
        activity = card_source(self.turn.services).activity[self.turn.run.id] if is_worker(self.turn) else Activity()
        activity.is_finishing = True
        try:
            return await self.run(rule)
        except Exception:
            activity.is_finishing = False
            raise


async def create(desk: Desk, draft: Draft, follower: Follower | None, *, inherits_workspace: bool) -> tuple[Card, bool]:
    """Also returns whether a chat follows it. A worker's new card takes after the worker's own."""
    followers = [follower] if follower else []
    if desk.actor.card:
        (own,) = await desk.cards("id = $1", desk.actor.card)
        followers = await subscriptions.followers(desk, own)
        workspace = Workspace.after(own) if inherits_workspace else draft.workspace
        plan = own.lead if own.board == desk.board else None
        draft = replace(draft, tenant=draft.tenant or own.tenant, workspace=workspace, plan=plan)
    else:  # a chain that one session makes is one plan, with one live message
        where = "id = ANY($1) AND session_id = $2 AND owner = $3"
        before = await desk.cards(where, list(draft.parents), draft.session, desk.actor.caller.id)
        draft = replace(draft, plan=before[0].lead if before else None)
    card = await drafts.create(desk, draft)
    for each in followers:
        await subscriptions.add(desk, card, each)
    return card, bool(followers)
