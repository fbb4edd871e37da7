"""What every board command shares: `--board`, and who is asking."""

import functools
import inspect
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any

from core.base.errors import UserError
from core.base.home import get_env_variable
from core.base.text import Phrase, Text, code, lines
from core.commands.command import Arg, Command, CommandContext, Handler, Reply, Surface, command
from core.kanban.boards import parse_slug
from core.kanban.cards.card import Card
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import Actor, Board
from core.kanban.service import BoardService
from core.platforms.types import OPERATOR, Role

CardId = Annotated[str, Arg(metavar="ID")]
CardIds = Annotated[Sequence[str], Arg(metavar="ID")]
MoreIds = Annotated[Sequence[str], Arg("more cards", metavar="ID", many=True)]
AttemptId = Annotated[int | None, Arg("the run that `claim` started; refused if that claim has ended")]

_ID_PARAMETERS = {"card", "cards", "parent", "child", "ids", "rm", "task"}
_BOARD = inspect.Parameter(
    "board", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Arg(metavar="SLUG")]
)


@dataclass(frozen=True)
class BoardContext(CommandContext):
    _: KW_ONLY
    board: Board
    named: bool  # with `--board`

    @property
    def subscriber(self) -> Subscriber | None:
        """The chat that is to hear about the cards that this command makes."""
        if self.inbox_event and self.services.profile.settings.kanban.auto_subscribe_on_create:
            return self.services.get(BoardService).subscriber_for(self.inbox_event.to, self.caller)
        return None

    def board_for_attempt(self, card: str, run: int | None) -> Board:
        return (
            self.board if run is None else replace(self.board, actor=replace(self.board.actor, card=card, attempt=run))
        )

    def creation_reply(self, text: Text, data: object, warnings: Sequence[Text], key: str | None) -> Reply:
        """A chat gets a live message instead, unless its platform wants an answer or, with a key, nothing is new."""
        is_shown = (
            self.inbox_event
            and self.subscriber
            and self.services.host.is_gateway
            and not (self.inbox_event.to.token or key)
        )
        return Reply("" if is_shown else text, data, warnings=tuple(warnings))

    async def assignee_warnings(self, *assignees: str | None) -> list[Text]:
        names = sorted(set(filter(None, assignees)) - set(self.services.home.profiles()))
        roster = await self.services.get(BoardService).all_profiles() if names else {}
        return [
            Phrase(
                "There is no profile named {name}, so no worker will start. The profiles are: {known}.",
                name=name,
                known=", ".join(roster),
            )
            for name in names
            if name not in roster
        ]

    async def dispatcher_warnings(self) -> list[Text]:
        if await self.services.get(BoardService).has_dispatcher():
            return []
        return [
            Phrase(
                "No dispatcher is running. Start the gateway, or {command}.",
                command=code("talaria dispatcher start --daemon"),
            )
        ]


def board_command(
    name: str,
    *,
    role: Role = Role.MEMBER,
    on: Surface = Surface.BOTH,
    aliases: tuple[str, ...] = (),
    hidden: bool = False,
) -> Callable[[Handler], Command]:
    """Like `command`, for a function that takes a `BoardContext`. The rules check a member's rights card by card."""

    def define(function: Handler) -> Command:
        @functools.wraps(function)
        async def with_board(ctx: CommandContext, *, board: str | None = None, **arguments: Any) -> Reply:
            boards = ctx.services.get(BoardService)
            arguments |= {name: _normalize_ids(arguments[name]) for name in arguments.keys() & _ID_PARAMETERS}
            chosen = Board(boards.store, parse_slug(boards.current if board is None else board), _actor(ctx))
            return await function(BoardContext(**vars(ctx), board=chosen, named=board is not None), **arguments)

        signature = inspect.signature(function)
        with_board.__signature__ = signature.replace(parameters=[*signature.parameters.values(), _BOARD])  # type: ignore[attr-defined]
        paths = tuple(f"kanban {alias}" for alias in aliases)
        return command(f"kanban {name}".strip(), role=role, on=on, aliases=paths, hidden=hidden)(with_board)

    return define


async def for_each(ids: Sequence[str], act: Callable[[str], Awaitable[Card]], said: Callable[[Card], Text]) -> Reply:
    """Every card is tried, whichever others are refused."""
    cards, refusals = list[Card](), list[Text]()
    for card_id in dict.fromkeys(ids):
        try:
            cards.append(await act(card_id))
        except UserError as error:
            refusals.append(error.text)
    shapes = [card.json() for card in cards]
    data = shapes if len(ids) > 1 else next(iter(shapes), None)
    return Reply(lines(*map(said, cards)), data, exit_code=int(bool(refusals)), warnings=tuple(refusals))


def _normalize_ids(typed: str | Sequence[str] | None) -> object:
    """A phone capitalises an id, and copying one out of a message brings its punctuation along."""
    if isinstance(typed, str):
        return unicodedata.normalize("NFKC", typed).strip("`*.,:; ").lower()
    return typed and [_normalize_ids(each) for each in typed]


def _actor(ctx: CommandContext) -> Actor:
    if ctx.inbox_event:
        return Actor.in_chat(ctx.caller, ctx.inbox_event.to)
    actor = Actor(ctx.caller, ctx.services.home.profile if ctx.caller == OPERATOR else ctx.caller.name)
    card, run = (get_env_variable(ctx.services.environ, name) for name in ("KANBAN_TASK", "KANBAN_RUN_ID"))
    return (
        replace(actor, card=card, attempt=int(run)) if card and run and run.isdecimal() else actor
    )  # a worker's shell
