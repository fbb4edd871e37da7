"""The `/yolo` command, which turns approval requests off for one session."""

from typing import Literal

from core.base.text import Phrase
from core.commands.command import CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.sessions import sessions
from core.storage.sqlite import Tx


@command("yolo", role=Role.ADMIN, on=Surface.CHAT)
async def yolo(ctx: CommandContext, state: Literal["on", "off"] | None = None) -> Reply:
    """Turn approval requests off or on for this session."""

    def store(tx: Tx) -> bool:
        session = ctx.chat.load_session(tx)
        on = state == "on" if state else not session.options.get("yolo")
        sessions.set_options(tx, session.id, yolo=on or None)
        return on

    if await ctx.services.db.write(store):
        return Reply(Phrase("Admins' commands now run without approval in this session. Deny rules still apply."))
    return Reply(Phrase("This session follows the usual approval rules again."))
