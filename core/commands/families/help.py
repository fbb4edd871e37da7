"""The list of commands."""

from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, command
from core.commands.registry import PREFIXES, may_run
from core.text import lines


@command("help", role=Role.MEMBER)
async def list_commands(ctx: CommandContext) -> Reply:
    """List the commands."""
    families: dict[str, str] = {}
    for each in ctx.services.commands.all(ctx.surface):
        if may_run(each, ctx.caller) and not each.hidden:
            families.setdefault(each.path.partition(" ")[0], each.summary)
    return Reply(lines(*(f"{PREFIXES[ctx.surface]}{name} — {summary}" for name, summary in sorted(families.items()))))
