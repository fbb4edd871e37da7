"""Commands about the conversation itself."""

from core.chat import sessions
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.runs import rows
from core.storage.sqlite import Tx
from core.text import Phrase, code, lines


@command("new", role=Role.MEMBER, on=Surface.CHAT, aliases=("reset",))
async def new(ctx: CommandContext, name: Verbatim = "") -> Reply:
    """Stop the turn and start a fresh session."""

    def renew(tx: Tx) -> str:
        ctx.services.runner.stop(tx, old := ctx.chat.session(tx))
        tx.run("UPDATE sessions SET title = ? WHERE id = ?", name or None, ctx.chat.new_session(tx))
        return old

    await ctx.services.terminals.stop(await ctx.services.db.write(renew))
    return Reply(Phrase("Started a new session."))


@command("stop", role=Role.MEMBER, on=Surface.CHAT)
async def stop(ctx: CommandContext) -> Reply:
    """Stop the turn, its processes and its subagents."""

    def end_runs(tx: Tx) -> tuple[str, int]:
        return (session := ctx.chat.session(tx)), ctx.services.runner.stop(tx, session)

    session, count = await ctx.services.db.write(end_runs)
    await ctx.services.terminals.stop(session)
    return Reply(Phrase("Stopped.") if count else Phrase("Nothing is running."))


@command("status", role=Role.MEMBER, on=Surface.CHAT)
async def status(ctx: CommandContext) -> Reply:
    """Show this session and the gateway's connections."""

    def read(tx: Tx) -> tuple[sessions.Session, bool]:
        session = sessions.get(tx, ctx.chat.session(tx))
        return session, bool(rows.open_in(tx, session.id))

    session, is_busy = await ctx.services.db.write(read)
    links = ctx.services.connections.by_platform.values()
    return Reply(
        lines(
            Phrase("Session: {id}", id=code(session.id)),
            Phrase("A turn is running.") if is_busy else Phrase("Nothing is running."),
            *((link.platform, ": ", link.trouble or Phrase("connected")) for link in links),
        )
    )
