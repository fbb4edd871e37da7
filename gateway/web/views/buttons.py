"""Presses one of the buttons that `waiting` lists for a request."""

from core.base.errors import UserError
from core.builtin.commands.waiting import ANSWERS
from core.commands.command import CommandContext, Reply, command
from core.commands.registry import Commands
from core.platforms.types import Role


@command("press", role=Role.MEMBER)
async def press(ctx: CommandContext, action: str) -> Reply:
    """Run a button's command line, as a press in a chat does."""
    line = action.removeprefix("/")
    if line.partition(" ")[0] not in ANSWERS:
        raise UserError("That is not an answer to a request.")
    return await ctx.services.get(Commands).parse_line(line).run(ctx)
