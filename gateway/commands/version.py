"""The `version` command."""

from core.commands.command import CommandContext, Reply, command
from core.platforms.types import Role
from gateway import VERSION


@command("version", role=Role.MEMBER)
async def version(ctx: CommandContext) -> Reply:
    """Show Talaria's version."""
    return Reply(f"Talaria {VERSION}", data={"version": VERSION})
