"""The commands that answer an approval request or a question from the agent."""

import re
from functools import partial
from typing import Literal

from core.approvals import requests
from core.approvals.audit import Decision
from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, lines
from core.commands.command import CommandContext, Reply, RestOfLine, Verbatim, command
from core.kanban.dispatch.approval_requests import forward_to_worker, open_worker_requests
from core.platforms.incoming import ButtonPress, IncomingMessage
from core.platforms.types import Role
from core.runs import questions
from core.runs.questions import Questions
from core.storage.sqlite import Tx

_TARGET = re.compile(r"\s*(all|[0-9a-f]{8})?(?:\s+|$|(?<=^))(.*)", re.IGNORECASE | re.DOTALL)
_SCOPES = {"": Decision.ONCE} | {
    scope.value: scope for scope in (Decision.ONCE, Decision.SESSION, Decision.ROOM, Decision.ALWAYS)
}


@command("approve", role=Role.ADMIN)
async def approve(ctx: CommandContext, request: Verbatim = "") -> Reply:
    """Approve a pending request: approve [ID|all] [session|room|always]."""
    target, scope = _split_target(request.rstrip(".!"))
    if scope.lower() not in _SCOPES:
        raise UsageError("Usage: approve [ID|all] [session|room|always]")
    return await _decide(ctx, target, _SCOPES[scope.lower()])


@command("deny", role=Role.ADMIN)
async def deny(ctx: CommandContext, request: Verbatim = "") -> Reply:
    """Deny a pending request: deny [ID|all] [REASON]."""
    target, reason = _split_target(request)
    return await _decide(ctx, target, Decision.DENIED, reason)


@command("consent", role=Role.MEMBER, hidden=True)
async def consent(ctx: CommandContext, request: str, choice: Literal["once", "session", "always", "deny"]) -> Reply:
    """Confirm or deny what the agent asks to share on your behalf."""
    return await _decide(ctx, request, Decision.DENIED if choice == "deny" else _SCOPES[choice])


@command("answer", role=Role.MEMBER, hidden=True)
async def answer(ctx: CommandContext, question: str, text: RestOfLine) -> Reply:
    """Answer a question that the agent asked."""

    def store(tx: Tx) -> None:
        if not ctx.services.get(Questions).answer_with_text(tx, questions.require_open(tx, question), text, ctx.caller):
            raise UserError("That question is for someone else to answer.")

    await ctx.services.db.write(store)
    return Reply("" if _is_press(ctx) else Phrase("Answered."), data={"id": question})


def _split_target(words: str) -> tuple[str, str]:
    """Split off a leading request id or `all`. Returns it, or "", and the remaining text."""
    found = _TARGET.fullmatch(words.strip())
    assert found is not None
    return (found[1] or "").lower(), found[2]


def _is_press(ctx: CommandContext) -> bool:
    """Whether a button ran the command. Its message is then edited to show the outcome, so no reply is needed."""
    return ctx.inbox_event is not None and isinstance(ctx.inbox_event.event, ButtonPress)


async def _decide(ctx: CommandContext, target: str, decision: Decision, comment: str = "") -> Reply:
    ids = await _resolve_request_ids(ctx, target) if ctx.caller.is_admin else [target]
    forwarded = [request_id for request_id in ids if await _forward_to_worker(ctx, request_id, decision, comment)]

    def store(tx: Tx) -> list[Text]:
        local = (request_id for request_id in ids if request_id not in forwarded)
        return [requests.decide(ctx.services, tx, request_id, decision, ctx.caller, comment) for request_id in local]

    outcomes = lines(*await ctx.services.db.write(store), Phrase("Passed on to the worker.") if forwarded else None)
    return Reply("" if _is_press(ctx) else outcomes, data={"requests": ids, "decision": decision})


async def _forward_to_worker(ctx: CommandContext, request: str, decision: Decision, comment: str) -> bool:
    """Send the decision through the board if the request is from a worker in another home. Returns whether it was."""
    if await ctx.services.db.read(lambda tx: questions.get(tx, request)):
        return False
    if not ctx.caller.is_admin:
        line = f"consent {request} {'deny' if decision is Decision.DENIED else decision}"
    elif decision is Decision.DENIED:
        line = f"deny {request} {comment}"
    else:
        line = f"approve {request} {decision}"
    return await forward_to_worker(ctx.services, request, line, ctx.caller)


async def _resolve_request_ids(ctx: CommandContext, target: str) -> list[str]:
    """Return the requests that the admin means. If several are pending, the admin must say which."""
    event = ctx.inbox_event.event if ctx.inbox_event else None
    if not target and isinstance(event, IncomingMessage):
        target = await ctx.services.db.read(partial(requests.quoted_request_id, message=event))
    if target not in ("", "all"):
        return [target]
    waiting = await requests.list_pending(
        ctx.services, event.to if event else None, await open_worker_requests(ctx.services)
    )
    if not waiting:
        raise UserError("No request is waiting here. It may have expired, or been answered.")
    if len(waiting) > 1 and not target:
        raise UserError("Several are waiting. Add an id, or `all`.\n{requests}", requests=requests.format_list(waiting))
    return [request.id for request in waiting]
