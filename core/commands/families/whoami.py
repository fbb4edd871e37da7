"""Where the caller stands: their access, and their session."""

from core.agent import transcript
from core.chat import access, sessions
from core.chat.connections import Connections
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.commands.families.platform import state_of
from core.models import ledger, menu
from core.models.model import Choice, ModelError
from core.models.models import Models
from core.runs import rows
from core.runs.run import Run, State
from core.storage.sqlite import Tx
from core.text import Phrase, Text, code, lines


@command("whoami", role=Role.MEMBER, on=Surface.CHAT)
async def whoami(ctx: CommandContext) -> Reply:
    """Show your role, and the user and chat ids to use in the settings."""
    caller, to, user = ctx.caller, ctx.chat.to, ctx.chat.event.sender.id
    allowed = access.allowed_commands(ctx.services.profile.settings, caller, to)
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

    def read(tx: Tx) -> tuple[sessions.Session, list[Run], int, ledger.Spent]:
        session = sessions.get(tx, ctx.chat.session(tx))
        used = transcript.context_tokens(tx, session.id)
        return session, rows.open_in(tx, session.id), used, ledger.spent(tx, session=session.id)

    session, runs, used, spent = await ctx.services.db.write(read)
    text = lines(
        Phrase("Session: {id}", id=code(session.id)),
        Phrase("Title: {title}", title=session.title) if session.title else None,
        _model(ctx, session.choice, used),
        Phrase("Spent: {summary}", summary=spent.summary),
        _activity(runs),
        Phrase("Queued: {count}", count=len(runs) - 1) if len(runs) > 1 else None,
        *(state_of(each, ctx.caller) for each in ctx.services.get(Connections).by_platform.values()),
    )
    return Reply(
        text, {"id": session.id, "title": session.title, "context": used, "tokens": spent.tokens, "turns": len(runs)}
    )


def _model(ctx: CommandContext, choice: Choice, used: int) -> Text:
    try:
        model = ctx.services.get(Models).choose(ctx.services.profile, choice)
    except ModelError as error:
        return error.text
    window, share = f"{model.context_length:,}", f"{used / model.context_length:.0%}"
    return lines(
        Phrase("Model: {model}", model=code(menu.label(model.choice))),
        Phrase("Context: {used} of {window} tokens ({share})", used=f"{used:,}", window=window, share=share),
    )


def _activity(runs: list[Run]) -> Text:
    if not runs:
        return Phrase("Nothing is running.")
    if runs[0].state is State.WAITING:
        return Phrase("A turn is waiting for an answer or its subagents.")
    return Phrase("A turn is waiting to start.") if runs[0].state is State.QUEUED else Phrase("A turn is running.")
