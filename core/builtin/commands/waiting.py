"""`talaria waiting`: everything that waits for a person, in one list."""

from dataclasses import asdict, dataclass, replace

from core.base.errors import UserError
from core.base.text import Style, Text, bold, code, join_text, lines, truncate_line
from core.builtin.commands.kanban.context import actor_of
from core.builtin.commands.resend import format_undelivered, list_undelivered
from core.commands.command import CommandContext, Reply, Surface, command
from core.delivery.outbox import OutboxMessage
from core.kanban.cards import queries
from core.kanban.cards.card import Card, Json
from core.kanban.cards.transaction import Board
from core.kanban.dispatch import approval_requests
from core.kanban.dispatch.approval_requests import OpenRequest
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.adapter import RenderedButton
from core.platforms.styled import Mark, StyledText
from core.platforms.types import Address, ButtonStyle, Caller, Role
from core.runs import questions, rows
from core.runs.questions import Question
from core.sessions import pairing
from core.storage.sqlite import Tx

MAX_LISTED = 50  # of each kind
MEMBER_ANSWERS = ("consent", "answer")
ANSWERS = ("approve", "deny", *MEMBER_ANSWERS)  # the commands behind a request's buttons that work outside a chat


@dataclass(frozen=True)
class Request:
    """An approval request or a question, as its chat was shown it."""

    id: str
    is_approval: bool
    asker: Caller  # whose work is waiting
    message: OutboxMessage
    expires_at: float | None = None  # not known for a worker in another home
    card: Card | None = None

    def buttons_for(self, caller: Caller) -> list[RenderedButton]:
        allowed = ANSWERS if caller.is_admin else MEMBER_ANSWERS
        return [each for row in self.message.keys for each in row if each.action[1:].split()[0] in allowed]

    def json(self, caller: Caller) -> Json:
        body = self.message.parse()
        return {
            "id": self.id,
            "kind": "approval" if self.is_approval else "question",
            "asker": {"id": self.asker.id, "name": self.asker.name},
            "text": body.text,
            "marks": [asdict(mark) for mark in body.marks],
            "buttons": [asdict(button) for button in self.buttons_for(caller)],
            "expires_at": self.expires_at,
            "card": self.card and _card_json(self.card),
        }


@command("waiting", role=Role.MEMBER, on=Surface.CLI)
async def waiting(ctx: CommandContext) -> Reply:
    """List what waits for a person: approvals, questions, pairing requests, undelivered messages and blocked cards."""
    caller, db, warnings = ctx.caller, ctx.services.db, list[Text]()
    try:
        from_workers, cards, card_count = await _read_boards(ctx)
    except UserError as error:  # the rest can still be dealt with
        from_workers, cards, card_count = [], [], 0
        warnings.append(error.text)
    requests = await db.read(lambda tx: _list_requests(tx, caller, from_workers))
    strangers = await db.read(pairing.list_pending) if caller.is_admin else []
    posts = await db.read(lambda tx: list_undelivered(ctx, tx))
    data = {
        "count": len(requests) + len(strangers) + len(posts) + card_count,
        "requests": [each.json(caller) for each in requests[:MAX_LISTED]],
        "pairing": [{key: row[key] for key in ("platform", "user", "name", "code", "expires_at")} for row in strangers],
        "undelivered": [
            {"id": post.id, "to": post.to.label, "failure": post.failure, "problem": post.problem}
            for post in posts[-MAX_LISTED:]
        ],
        "cards": list(map(_card_json, cards)),
    }
    sections = (
        *(_format_request(each, caller) for each in requests[:MAX_LISTED]),
        *(
            lines(
                f"{row['name']} ({row['platform']}:{row['user']}) asks to use the bot.",
                code(f"talaria pairing approve {row['platform']} {row['code']}"),
            )
            for row in strangers
        ),
        format_undelivered(posts),
        *map(_format_card, cards),
    )
    return Reply(join_text("\n\n", filter(None, sections)) or "Nothing is waiting.", data, warnings=tuple(warnings))


async def _read_boards(ctx: CommandContext) -> tuple[list[OpenRequest], list[Card], int]:
    store = ctx.services.get(BoardService).store
    if not store.exists:
        return [], [], 0
    cards, count = await Board(store, DEFAULT_BOARD, actor_of(ctx)).read(queries.waiting_for_actor, MAX_LISTED)
    return await store.read(approval_requests.list_open), cards, count


def _list_requests(tx: Tx, caller: Caller, from_workers: list[OpenRequest]) -> list[Request]:
    """Return a member's own requests. An admin gets everyone's, except questions about someone's own account."""
    cards, found = {each.id: each.card for each in from_workers}, []
    for question in questions.list_open(tx):
        run, body = rows.get(tx, question.run), question.body
        assert run is not None
        if body.approval or not body.only_caller or run.spec.caller.id == caller.id:
            request = Request(question.id, body.approval, run.spec.caller, _message_of(question), question.expires_at)
            found.append(replace(request, card=cards.get(question.id)))
    for each in from_workers:
        if not questions.get(tx, each.id):  # its worker is in another home
            found.append(Request(each.id, True, each.card.caller, each.message, card=each.card))
    return [each for each in found if caller.is_admin or each.asker.id == caller.id]


def _message_of(question: Question) -> OutboxMessage:
    """Return the message that asked a question. One from before an upgrade has only its subject and its choices."""
    body = question.body
    if body.message:
        return body.message
    if not body.approval:
        choices = (RenderedButton(each, f"/answer {question.id} {at}") for at, each in enumerate(body.choices, 1))
        return OutboxMessage(Address("", ""), StyledText(body.subject), (tuple(choices),))
    once = RenderedButton("Once", f"/approve {question.id}", ButtonStyle.GOOD)
    deny = RenderedButton("Deny", f"/deny {question.id}", ButtonStyle.DANGER)
    subject = StyledText(body.subject, (Mark(0, len(body.subject), Style.BLOCK),))
    return OutboxMessage(Address("", ""), subject, ((once, deny),))


def _card_json(card: Card) -> Json:
    return {
        "id": card.id,
        "board": card.board,
        "title": truncate_line(card.title, 200),
        "status": card.status,
        "assignee": card.assignee,
        "reason": card.reason and truncate_line(card.reason, 1000),
        "gave_up": bool(card.gave_up),
        "since": card.since,
    }


def _format_request(request: Request, caller: Caller) -> Text:
    buttons = ((f"  {each.label}: ", code(f"talaria {each.action[1:]}")) for each in request.buttons_for(caller))
    own_answer = None if request.is_approval else ("  ", code(f"talaria answer {request.id} TEXT"))
    return lines(request.message.parse().text, *buttons, own_answer)


def _format_card(card: Card) -> Text:
    board = "" if card.board == DEFAULT_BOARD else f" --board {card.board}"
    return lines(
        (code(card.id), " ", bold(truncate_line(card.title, 200))),
        card.reason and truncate_line(card.reason, 1000),
        ("  ", code(f"talaria kanban answer {card.id} TEXT{board}")),
    )
