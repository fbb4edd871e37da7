"""The commands that control the current turn and session."""

from typing import Annotated

from core.acp.stopping import stop_cards
from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, truncate_line
from core.chat import history, messages, turns
from core.chat.observer import RUN_PREFIX
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, Surface, Verbatim, command
from core.delivery.outbox import ANONYMOUS_PREFIX
from core.delivery.sender import Sender
from core.models.model import ModelChoice
from core.platforms.types import Button, ButtonStyle, Role
from core.runs import rows
from core.sessions import sessions
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals

Yes = Annotated[bool, Arg("do not ask for confirmation", flags=("-y",))]


@command("new", role=Role.MEMBER, on=Surface.CHAT, aliases=("reset",))
async def new(ctx: CommandContext, name: RestOfLine = "", *, yes: Yes = False) -> Reply:
    """Stop the reply in progress and start a new session."""
    title = sessions.parse_title(ctx.services.secrets.mask(name))

    def prepare_confirmation(tx: Tx) -> str | None:
        session = ctx.chat.session(tx)
        if sessions.is_empty(tx, session):
            return None
        sessions.set_options(tx, session, next_title=title or None)  # stored, as it would not fit in the button
        return session

    if _needs_confirmation(ctx, yes) and (session := await ctx.services.db.write(prepare_confirmation)):
        question = Phrase("Start a new session? {command} can reopen this one.", command="/resume")
        return _confirmation(
            question, Button(Phrase("New session"), f"/new-yes {session}", ButtonStyle.DANGER), f"/new-no {session}"
        )
    return await _start_new_session(ctx, title)


@command("new-yes", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def confirm_new(ctx: CommandContext, session: str) -> Reply:
    """Confirm `/new`."""
    return await _start_new_session(ctx, "", confirming=session)


@command("new-no", role=Role.MEMBER, on=Surface.CHAT, aliases=("undo-no",), hidden=True)
async def cancel(ctx: CommandContext, session: str) -> Reply:
    """Cancel `/new` or `/undo`."""
    await ctx.services.db.read(lambda tx: _require_still_valid(sessions.current(tx, ctx.chat.conversation) == session))
    return Reply(Phrase("Nothing was changed."), in_place=True)


@command("stop", role=Role.MEMBER, on=Surface.CHAT)
async def stop(ctx: CommandContext, anything: Verbatim = "") -> Reply:  # `/stop that, please` must stop too
    """Stop the reply in progress, with its processes and subagents."""
    was_sending = await ctx.services.get(Sender).stop(ctx.chat.to, (RUN_PREFIX, ANONYMOUS_PREFIX))
    had_runs, had_processes = await turns.stop(ctx.services, ctx.chat)
    stopped = had_runs or was_sending or await stop_cards(ctx.services, ctx.caller, ctx.chat.to) or had_processes
    return Reply(Phrase("Stopped.") if stopped else Phrase("Nothing is running."))


@command("queue", role=Role.MEMBER, on=Surface.CHAT, aliases=("q",))
async def queue(ctx: CommandContext, prompt: Verbatim) -> Reply:
    """Queue a prompt to run after the reply in progress."""
    return Reply(Phrase("Queued for the next turn.") if await _start_turn(ctx, prompt, joins=False) else "")


@command("steer", role=Role.MEMBER, on=Surface.CHAT)
async def steer(ctx: CommandContext, text: Verbatim) -> Reply:
    """Add a message to the reply in progress."""
    return Reply(
        Phrase("The agent will read that at its next step.") if await _start_turn(ctx, text, joins=True) else ""
    )


@command("retry", role=Role.MEMBER, on=Surface.CHAT)
async def retry(ctx: CommandContext) -> Reply:
    """Send your last message again and replace its answer."""

    def ask_again(tx: Tx) -> None:
        session = history.require_idle_session(tx, ctx.chat)
        if not (found := history.last_exchanges(tx, session, 1)):
            raise UserError("There is nothing to retry.")
        run = rows.get(tx, found[0].run) if found[0].run else None
        may_be_someone_elses = run.spec.caller.id != ctx.caller.id if run else ctx.chat.is_shared
        if may_be_someone_elses:  # another person's prompt must not run with this caller's role
            raise UserError("The last message was someone else's.")
        history.rewind(tx, session, found[0])
        sessions.touch(tx, session)
        turns.start(ctx.services, tx, ctx.chat, found[0].prompt, model=run.spec.model if run else ModelChoice())

    await ctx.services.db.write(ask_again)
    return Reply()


@command("undo", role=Role.MEMBER, on=Surface.CHAT)
async def undo(ctx: CommandContext, count: Annotated[int, Arg(metavar="N")] = 1, *, yes: Yes = False) -> Reply:
    """Remove the last exchanges from the session."""
    if count < 1:
        raise UsageError("The number of exchanges must be 1 or more.")
    return await ctx.services.db.write(lambda tx: _undo(ctx, tx, count, ask=_needs_confirmation(ctx, yes)))


@command("undo-yes", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def confirm_undo(ctx: CommandContext, count: int, newest: int) -> Reply:
    """Confirm `/undo`."""

    def undo_if_unchanged(tx: Tx) -> Reply:
        latest = history.last_exchanges(tx, ctx.chat.session(tx), 1)
        _require_still_valid(count > 0 and bool(latest) and latest[0].entry == newest)
        return _undo(ctx, tx, count, ask=False)

    return await ctx.services.db.write(undo_if_unchanged)


@command("start", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def start(ctx: CommandContext, payload: Verbatim = "") -> Reply:
    """Sent by a client when someone first opens the chat."""
    return Reply()


async def _start_new_session(ctx: CommandContext, title: str, confirming: str = "") -> Reply:
    """Stop the current session's work and start a new one. `confirming` is the session that a button was for."""

    def replace_session(tx: Tx) -> str:
        old = ctx.chat.load_session(tx)
        _require_still_valid(confirming in ("", old.id))
        turns.stop_session(ctx.services, tx, ctx.chat, old.id)
        ctx.chat.new_session(tx, old.options.get("next_title", "") if confirming else title)
        return old.id

    await ctx.services.get(Terminals).stop(await ctx.services.db.write(replace_session))
    return Reply(Phrase("Started a new session."), in_place=True)


async def _start_turn(ctx: CommandContext, text: str, *, joins: bool) -> bool:
    """Start a turn, or add to the running one if `joins`. Returns whether another turn was already open."""
    prompt = await messages.build_prompt(ctx.services, ctx.chat, text)

    def enqueue(tx: Tx) -> bool:
        is_busy = bool(rows.list_open(tx, ctx.chat.session(tx)))
        turns.start(ctx.services, tx, ctx.chat, prompt, joins=joins)
        return is_busy

    return await ctx.services.db.write(enqueue)


def _undo(ctx: CommandContext, tx: Tx, count: int, *, ask: bool) -> Reply:
    session = history.require_idle_session(tx, ctx.chat)
    if not (found := history.last_exchanges(tx, session, count)):
        raise UserError("There is nothing to undo.")
    words = truncate_line(found[-1].prompt.text)
    if ask:
        question = Phrase(
            "Remove “{words}” and everything after it from this session? Changes to files are kept.", words=words
        )
        button = Button(Phrase("Undo"), f"/undo-yes {len(found)} {found[0].entry}", ButtonStyle.DANGER)
        return _confirmation(question, button, f"/undo-no {session}")
    history.rewind(tx, session, found[-1])
    ctx.chat.mark_done(tx)
    return Reply(Phrase("Removed “{words}” and everything after it from this session.", words=words), in_place=True)


def _needs_confirmation(ctx: CommandContext, yes: bool) -> bool:
    return ctx.services.profile.settings.approvals.destructive_slash_confirm and not yes


def _confirmation(question: Text, yes: Button, no: str) -> Reply:
    return Reply(question, buttons=((yes, Button(Phrase("Cancel"), no)),))


def _require_still_valid(is_valid: bool) -> None:
    if not is_valid:
        raise UserError("That confirmation was for someone else, or the session has changed since.")
