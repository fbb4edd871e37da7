"""The commands that name, list, reopen and copy a person's own sessions."""

from datetime import datetime

from core.base.text import Phrase, Text, bold, code, lines, truncate_line
from core.chat import history, titles
from core.commands.command import CommandContext, Reply, RestOfLine, Surface, command
from core.commands.listing import more_in_private
from core.platforms.types import Button, Role
from core.sessions import sessions
from core.sessions.sessions import Session
from core.settings.effective import zone_of
from core.storage.sqlite import Tx

MAX_LISTED = 10


@command("title", role=Role.MEMBER, on=Surface.CHAT)
async def title(ctx: CommandContext, name: RestOfLine = "") -> Reply:
    """Name this session, or show its name."""

    def rename(tx: Tx) -> str | None:
        session = ctx.chat.session(tx)
        if wanted := sessions.parse_title(ctx.services.secrets.mask(name)):
            sessions.set_title(tx, session, wanted)
        return sessions.get(tx, session).title

    if not name.strip():
        session = await ctx.services.db.write(ctx.chat.load_session)
        await titles.generate_missing(ctx.services, ctx.caller, [session])
    if current := await ctx.services.db.write(rename):
        return Reply(Phrase("This session is called {title}.", title=bold(current)), {"title": current})
    return Reply(Phrase("This session has no name. Set one with {usage}.", usage=code("/title NAME")), {"title": None})


@command("sessions", role=Role.MEMBER, on=Surface.CHAT, aliases=("sessions list",))
async def list_sessions(ctx: CommandContext) -> Reply:
    """List your sessions."""
    resumable = await ctx.services.db.read(lambda tx: history.list_resumable(tx, ctx.chat))
    await titles.generate_missing(ctx.services, ctx.caller, resumable[:MAX_LISTED])
    return await ctx.services.db.read(lambda tx: _format_sessions(ctx, tx))


@command("resume", role=Role.MEMBER, on=Surface.CHAT)
async def resume(ctx: CommandContext, name: RestOfLine = "") -> Reply:
    """Reopen one of your sessions, by its name, id or number."""

    def reopen(tx: Tx) -> Reply:
        session = history.find(history.list_resumable(tx, ctx.chat), name)
        history.resume(tx, ctx.chat, session)
        return Reply(Phrase("Resumed {title}.", title=bold(_label(tx, session))), {"id": session.id}, in_place=True)

    return await (ctx.services.db.write(reopen) if name.strip() else list_sessions.function(ctx))


@command("branch", role=Role.MEMBER, on=Surface.CHAT, aliases=("fork",))
async def branch(ctx: CommandContext, name: RestOfLine = "") -> Reply:
    """Copy this session and continue in the copy."""
    wanted = sessions.parse_title(ctx.services.secrets.mask(name))
    copy = await ctx.services.db.write(lambda tx: history.branch(tx, ctx.chat, wanted))
    return Reply(Phrase("You are now in a copy. {command} reopens the original.", command="/resume"), {"id": copy})


def _format_sessions(ctx: CommandContext, tx: Tx) -> Reply:
    resumable, current = history.list_resumable(tx, ctx.chat), sessions.current(tx, ctx.chat.conversation)
    more = more_in_private(ctx, history.count_private(tx, ctx.chat))
    if not resumable:
        return Reply(lines(Phrase("You have no sessions here yet."), more), [])
    zone = zone_of(ctx.services.profile.settings, ctx.caller.id)
    shown: list[Text] = []
    buttons: list[Button] = []
    for number, session in enumerate(resumable[:MAX_LISTED], 1):
        label, when = _label(tx, session), f"{datetime.fromtimestamp(session.active_at, zone):%Y-%m-%d %H:%M}"
        shown.append(
            (f"{number}. ", bold(label), f" · {when}", (" · ", Phrase("current")) if session.id == current else "")
        )
        if session.id != current:
            buttons.append(Button(f"{number}. {truncate_line(label, 24)}", f"/resume {session.id}"))
    if len(resumable) > MAX_LISTED:
        shown.append(
            Phrase(
                "Older sessions: {count}. Reopen one with {usage}.",
                count=len(resumable) - MAX_LISTED,
                usage=code("/resume NAME"),
            )
        )
    data = [{"id": session.id, "title": session.title, "active_at": session.active_at} for session in resumable]
    button_rows = tuple(tuple(buttons[start : start + 2]) for start in range(0, len(buttons), 2))
    return Reply(lines(*shown, more), data, button_rows)


def _label(tx: Tx, session: Session) -> str:
    return session.title or truncate_line(history.first_message_text(tx, session.id)) or session.id
