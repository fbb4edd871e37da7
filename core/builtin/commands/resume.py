"""Naming, listing, reopening and copying one's own sessions."""

from datetime import datetime

from core.base.text import Phrase, Text, bold, code, lines, truncate_line
from core.chat import history, titles
from core.commands.command import CommandContext, Reply, RestOfLine, Surface, command
from core.platforms.types import Button, Role
from core.sessions import sessions
from core.sessions.sessions import Session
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
        session = await ctx.services.db.write(lambda tx: sessions.get(tx, ctx.chat.session(tx)))
        await titles.generate_missing(ctx.services, ctx.caller, [session])
    if current := await ctx.services.db.write(rename):
        return Reply(Phrase("This session is called {title}.", title=bold(current)), {"title": current})
    return Reply(Phrase("This session has no name. Set one with {usage}.", usage=code("/title NAME")), {"title": None})


@command("sessions", role=Role.MEMBER, on=Surface.CHAT, aliases=("sessions list",))
async def list_sessions(ctx: CommandContext) -> Reply:
    """List your sessions."""
    known = await ctx.services.db.read(lambda tx: history.list_resumable(tx, ctx.chat))
    await titles.generate_missing(ctx.services, ctx.caller, known[:MAX_LISTED])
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
    known, current = history.list_resumable(tx, ctx.chat), sessions.current(tx, ctx.chat.conversation)
    if not known:
        return Reply(Phrase("You have no sessions here yet."), [])
    zone = ctx.services.profile.settings.zone
    shown, keys = list[Text](), list[Button]()
    for number, each in enumerate(known[:MAX_LISTED], 1):
        label, when = _label(tx, each), f"{datetime.fromtimestamp(each.active_at, zone):%Y-%m-%d %H:%M}"
        shown.append(
            (f"{number}. ", bold(label), f" · {when}", (" · ", Phrase("current")) if each.id == current else "")
        )
        if each.id != current:
            keys.append(Button(f"{number}. {truncate_line(label, 24)}", f"/resume {each.id}"))
    if len(known) > MAX_LISTED:
        shown.append(
            Phrase(
                "Older sessions: {count}. Reopen one with {usage}.",
                count=len(known) - MAX_LISTED,
                usage=code("/resume NAME"),
            )
        )
    data = [{"id": each.id, "title": each.title, "active_at": each.active_at} for each in known]
    return Reply(lines(*shown), data, tuple(tuple(keys[at : at + 2]) for at in range(0, len(keys), 2)))


def _label(tx: Tx, session: Session) -> str:
    return session.title or truncate_line(history.first_message_text(tx, session.id)) or session.id
