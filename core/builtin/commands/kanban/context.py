"""What all board commands share: the `--board` option, and the actor whose rights are checked."""

import difflib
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
from core.kanban import crossings
from core.kanban.boards import parse_slug
from core.kanban.cards.card import Card
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import Actor, Board
from core.kanban.service import BoardService
from core.platforms.types import OPERATOR, Address, Caller, Role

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
    """A command's context, with the board that the command acts on."""

    _: KW_ONLY
    board: Board
    named: bool  # whether the board was chosen with `--board`

    @property
    def subscriber(self) -> Subscriber | None:
        """The chat to subscribe to the cards that this command creates, if any."""
        if self.inbox_event and self.services.profile.settings.kanban.auto_subscribe_on_create:
            return self.services.get(BoardService).subscriber_for(self.inbox_event.to, self.caller)
        return None

    def board_for_attempt(self, card: str, run: int | None) -> Board:
        """Return the board. With a `run`, it rejects every write once that attempt at the card has ended."""
        if run is None:
            return self.board
        return replace(self.board, actor=replace(self.board.actor, card=card, attempt=run))

    def creation_reply(self, text: Text, data: object, warnings: Sequence[Text], key: str | None) -> Reply:
        """Build the reply to a command that creates cards.

        The text is left out when the chat gets the card's live message instead. It is kept if the platform requires a
        response to the command, and with an idempotency key, since there may then be no new card.
        """
        gets_live_message = (
            self.inbox_event
            and self.subscriber
            and self.services.host.is_gateway
            and not (self.inbox_event.to.token or key)
        )
        return Reply("" if gets_live_message else text, data, warnings=tuple(warnings))

    async def assignee_warnings(self, *assignees: str | None, refuse_typos: bool = False) -> list[Text]:
        """Return a warning for each assignee that is not a profile on any machine.

        With `refuse_typos`, a name typed in a chat that is nearly a profile's is an error. Any other may be an outside
        worker, or one to come.
        """
        names = set(filter(None, assignees)) - set(self.services.home.profiles())
        profiles = await self.services.get(BoardService).all_profiles() if names else {}
        unknown = sorted(names - profiles.keys())
        if refuse_typos and self.inbox_event:
            for name in unknown:
                for near in difflib.get_close_matches(name, profiles, n=1, cutoff=0.8):
                    raise UserError("There is no profile named {name}. Did you mean {near}?", name=name, near=near)
        return [
            Phrase(
                "There is no profile named {name}, so no worker will start. The profiles are: {known}.",
                name=name,
                known=", ".join(profiles),
            )
            for name in unknown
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
    """Like `command`, for a function that takes a `BoardContext`.

    It adds `--board`. Members may run the command by default, because their rights are checked on each card.
    """

    def define(function: Handler) -> Command:
        @functools.wraps(function)
        async def with_board(ctx: CommandContext, *, board: str | None = None, **arguments: Any) -> Reply:
            boards = ctx.services.get(BoardService)
            arguments |= {name: _normalize_ids(arguments[name]) for name in arguments.keys() & _ID_PARAMETERS}
            chosen = Board(boards.store, parse_slug(boards.current if board is None else board), actor_of(ctx))
            chosen = crossings.audited(ctx.services, chosen, ctx.audience, f"kanban {name}")
            return await function(BoardContext(**vars(ctx), board=chosen, named=board is not None), **arguments)

        signature = inspect.signature(function)
        with_board.__signature__ = signature.replace(parameters=[*signature.parameters.values(), _BOARD])  # type: ignore[attr-defined]
        paths = tuple(f"kanban {alias}" for alias in aliases)
        return command(f"kanban {name}".strip(), role=role, on=on, aliases=paths, hidden=hidden)(with_board)

    return define


async def for_each(
    ids: Sequence[str], act: Callable[[str], Awaitable[Card]], describe: Callable[[Card], Text]
) -> Reply:
    """Apply `act` to each card and reply with the results. An error on one card does not stop the others."""
    cards, errors = list[Card](), list[Text]()
    for card_id in dict.fromkeys(ids):
        try:
            cards.append(await act(card_id))
        except UserError as error:
            errors.append(error.text)
    results = [card.json() for card in cards]
    data = results if len(ids) > 1 else next(iter(results), None)
    return Reply(lines(*map(describe, cards)), data, exit_code=int(bool(errors)), warnings=tuple(errors))


def _normalize_ids(typed: str | Sequence[str] | None) -> object:
    """Normalize card ids. A phone capitalises them, and copying one from a message can include punctuation."""
    if isinstance(typed, str):
        return unicodedata.normalize("NFKC", typed).strip("`*.,:; ").lower()
    return typed and [_normalize_ids(each) for each in typed]


def signed_in_at(caller: Caller) -> Address | None:
    """Outside a chat, return the place whose rules admitted the caller: their platform, in private."""
    return None if caller.id == OPERATOR.id else Address(caller.id.partition(":")[0], "", direct=True)


def actor_of(ctx: CommandContext) -> Actor:
    if ctx.inbox_event:
        return Actor.in_chat(ctx.caller, ctx.inbox_event.to)
    if at := signed_in_at(ctx.caller):
        return Actor.in_chat(ctx.caller, at)
    actor = Actor(
        ctx.caller, ctx.services.home.profile if ctx.caller == OPERATOR else ctx.caller.name, audience=ctx.audience
    )
    card, run = (get_env_variable(ctx.services.environ, name) for name in ("KANBAN_TASK", "KANBAN_RUN_ID"))
    if card and run and run.isdecimal():  # the command comes from a worker's shell
        return replace(actor, card=card, attempt=int(run))
    return actor
