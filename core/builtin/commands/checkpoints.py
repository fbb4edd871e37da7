"""View and free the disk space that checkpoints use."""

import asyncio

from core.base.errors import UsageError
from core.base.text import Phrase, code, lines
from core.commands.command import CommandContext, Reply, command
from core.platforms.types import Role
from core.terminals.snapshots import list_stores
from core.terminals.terminals import Terminals

MB = 1 << 20


@command("checkpoints list", role=Role.ADMIN, aliases=("checkpoints", "checkpoints status"))
async def list_directories(ctx: CommandContext) -> Reply:
    """List the directories that have checkpoints."""
    profile = ctx.services.profile
    found = await asyncio.to_thread(
        lambda: [(store.directory, len(store.snapshots()), store.size()) for store in list_stores(profile)]
    )
    shown = [
        Phrase("{directory}: {count} kept, {size} MB", directory=code(directory), count=count, size=f"{size / MB:.1f}")
        for directory, count, size in found
    ]
    data = [{"directory": directory, "checkpoints": count, "bytes": size} for directory, count, size in found]
    return Reply(lines(*shown) or Phrase("There are no checkpoints."), data)


@command("checkpoints prune", role=Role.ADMIN)
async def prune(ctx: CommandContext) -> Reply:
    """Delete the checkpoints that exceed the limits, and free their space."""
    await ctx.services.get(Terminals).checkpoints.prune(ctx.services.profile)
    return await list_directories.function(ctx)


@command("checkpoints clear", role=Role.ADMIN)
async def clear(ctx: CommandContext, *, force: bool = False) -> Reply:
    """Delete every checkpoint."""
    if not force:
        raise UsageError("This permanently deletes everyone's checkpoints. Add --force to confirm.")
    await ctx.services.get(Terminals).checkpoints.clear(ctx.services.profile)
    return Reply(Phrase("There are no checkpoints."), [])
