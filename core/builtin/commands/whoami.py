"""The `/whoami` and `/status` commands."""

from functools import partial

from core.base.text import Phrase, Text, code, lines
from core.builtin.commands.platform import format_connection
from core.builtin.commands.resend import format_undelivered, list_undelivered
from core.chat.connections import Connections
from core.commands.command import CommandContext, Reply, Surface, command
from core.models import choices, ledger
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.models.model import ModelChoice
from core.platforms.types import Role
from core.runs import rows
from core.runs.questions import runs_awaiting_approval
from core.runs.run import Run, RunState
from core.sessions import authorization, room_agent, sessions, transcript
from core.storage.sqlite import Tx


@command("whoami", role=Role.MEMBER, on=Surface.CHAT)
async def whoami(ctx: CommandContext) -> Reply:
    """Show your role, and the user and chat ids to use in the settings."""
    caller, to, user = ctx.caller, ctx.chat.to, ctx.chat.event.sender.id
    allowed = authorization.allowed_commands(ctx.services.profile.settings, caller, to)
    text = lines(
        Phrase("You are an admin here.") if caller.is_admin else Phrase("You are a member here."),
        Phrase("User: {id}", id=code(user)),
        Phrase("Chat: {id}", id=code(to.chat)),
        Phrase("Thread: {id}", id=code(to.thread)) if to.thread else None,
        Phrase("Your commands: {names}", names=" ".join(f"/{name}" for name in sorted(allowed))) if allowed else None,
    )
    return Reply(text, {"user": user, "role": caller.role, "chat": to.chat, "thread": to.thread})


@command("status", role=Role.MEMBER, on=Surface.CHAT)
async def status(ctx: CommandContext) -> Reply:
    """Show this session, its model and the gateway's connections."""

    def read(tx: Tx) -> tuple[sessions.Session, list[Run], int, ledger.Spending]:
        session = ctx.chat.load_session(tx)
        used = transcript.context_tokens(tx, session.id)
        return session, rows.list_open(tx, session.id), used, ledger.total_spending(tx, session=session.id)

    session, runs, used, spent = await ctx.services.db.write(read)
    undelivered = await ctx.services.db.read(partial(list_undelivered, ctx))
    text = lines(
        Phrase("Session: {id}", id=code(session.id)),
        Phrase("Title: {title}", title=session.title) if session.title else None,
        _format_model(ctx, room_agent.model_at(ctx.services, ctx.chat.to, session.choice), used),
        Phrase("Spent: {summary}", summary=spent.summary),
        _format_activity(runs, await ctx.services.db.read(runs_awaiting_approval)),
        Phrase("Queued: {count}", count=len(runs) - 1) if len(runs) > 1 else None,
        *(
            format_connection(connection, ctx.caller)
            for connection in ctx.services.get(Connections).by_platform.values()
        ),
        format_undelivered(undelivered),
    )
    return Reply(
        text,
        {
            "id": session.id,
            "title": session.title,
            "context": used,
            "tokens": spent.tokens,
            "turns": len(runs),
            "undelivered": [post.id for post in undelivered],
        },
    )


def _format_model(ctx: CommandContext, choice: ModelChoice, used: int) -> Text:
    try:
        model = ctx.services.get(ModelFactory).choose(ctx.profile, choice)
    except ModelError as error:
        return error.text
    window, share = f"{model.context_length:,}", f"{used / model.context_length:.0%}"
    return lines(
        Phrase("Model: {model}", model=code(choices.choice_label(model.choice))),
        Phrase("Context: {used} of {window} tokens ({share})", used=f"{used:,}", window=window, share=share),
    )


def _format_activity(runs: list[Run], awaiting_approval: set[int]) -> Text:
    if not runs:
        return Phrase("Nothing is running.")
    if runs[0].id in awaiting_approval:
        return Phrase("A turn is waiting for an approval.")
    if runs[0].state is RunState.WAITING:
        return Phrase("A turn is waiting for an answer or its subagents.")
    return Phrase("A turn is waiting to start.") if runs[0].state is RunState.QUEUED else Phrase("A turn is running.")
