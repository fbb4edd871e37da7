"""The health report's data, beyond what `talaria status` returns."""

import time

from core.builtin.commands.kanban.context import BoardContext, board_command
from core.commands.command import CommandContext, Reply, command
from core.kanban.service import BoardService
from core.platforms.types import Role

HOURS = 24


@board_command("dispatchers", role=Role.ADMIN)
async def dispatchers(ctx: BoardContext) -> Reply:
    """`kanban status`, without the counting of every card."""
    return Reply(data=await ctx.services.get(BoardService).dispatchers())


@command("turns", role=Role.ADMIN)
async def turns(ctx: CommandContext) -> Reply:
    """For each recent hour: the runs that ended, those of them that failed, and their mean time from being queued."""
    start = (int(time.time()) // 3600 - HOURS + 1) * 3600
    query = """
        SELECT CAST((ended_at - ?1) / 3600 AS INTEGER), count(*),
            count(*) FILTER (WHERE ending IN ('failed', 'unavailable')), avg(ended_at - created_at)
        FROM runs WHERE ended_at >= ?1 AND ending != 'joined' GROUP BY 1
    """
    found = {hour: rest for hour, *rest in await ctx.services.db.read(lambda tx: tx.all(query, start))}
    hours = [(start + 3600 * hour, *found.get(hour, (0, 0, 0))) for hour in range(HOURS)]
    return Reply(data=[dict(zip(("at", "ended", "failed", "seconds"), each, strict=True)) for each in hours])
