"""The `/background` command."""

from core.chat import messages
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.delegation.background import start
from core.platforms.types import Role


@command("background", role=Role.MEMBER, on=Surface.CHAT, aliases=("bg", "btw"))
async def background(ctx: CommandContext, prompt: Verbatim) -> Reply:
    """Run a prompt in a background session, and post the result here."""
    full_prompt = await messages.build_prompt(ctx.services, ctx.chat, prompt)
    await ctx.services.db.write(lambda tx: start(ctx.services, tx, ctx.chat, full_prompt))
    return Reply()
