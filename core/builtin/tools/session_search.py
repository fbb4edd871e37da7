"""The `session_search` tool, which searches the caller's earlier sessions."""

from functools import partial

from core.agent.session_search import SearchScope, list_recent, read_around, search
from core.tools.tool import Effect, ToolContext, tool


@tool(toolset="session_search", effect=Effect.READ_ONLY)
async def session_search(ctx: ToolContext, query: str = "", around: int | None = None) -> str:
    """Find past messages with all these words, or read around a hit's #number. With neither, list recent sessions."""
    scope = SearchScope.of(ctx.execution)
    read = partial(ctx.execution.services.db.read, slow=True)
    if around is not None:
        return await read(partial(read_around, scope=scope, entry=around)) or "There is no such message."
    if query.strip():
        return await read(partial(search, scope=scope, query=query)) or "No matches. Try fewer words."
    return await read(partial(list_recent, scope=scope))
