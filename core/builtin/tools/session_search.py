"""The `session_search` tool, which searches the caller's earlier sessions."""

from functools import partial

from core.base.errors import UserError
from core.base.text import plain_text
from core.maintenance.indexing import update_search_index
from core.runs.execution import Execution
from core.search.scope import SearchScope
from core.tools.tool import Effect, ToolContext, tool


@tool(toolset="session_search", effect=Effect.READ_ONLY)
async def session_search(ctx: ToolContext, query: str = "", around: int | None = None) -> str:
    """Find past messages, best first ("quotes" require a phrase), or read around a hit's #number. Neither: recent."""
    from core.search.results import list_recent, read_around, search

    execution = ctx.execution
    scope = SearchScope(
        execution.caller.id, execution.audience, execution.session.id, execution.run.id, execution.effective.zone
    )
    read = partial(execution.services.db.read, slow=True)
    if around is not None:
        return await read(partial(read_around, scope=scope, entry=around)) or "There is no such message."
    if not query.strip():
        return await read(partial(list_recent, scope=scope))
    await update_search_index(execution.services)
    similar, note = await _find_similar(execution, scope, query)
    hits = await read(partial(search, scope=scope, query=query, similar=similar))
    return (hits or "No matches. Try other words.") + note


async def _find_similar(execution: Execution, scope: SearchScope, query: str) -> tuple[dict[int, float], str]:
    """Return the messages that are near in meaning, if embeddings are set up, and a note if they failed."""
    from core.models.embeddings import embed
    from core.search.vectors import find_similar

    services, service = execution.services, execution.profile.settings.sessions.embeddings
    if not service.base_url:
        return {}, ""
    embed_texts = partial(embed, services, execution.profile, payer=execution.payer)
    try:
        return await find_similar(services.db, scope, query, service.model, embed_texts), ""
    except UserError as error:
        return {}, f"\n[Searched by words only. {plain_text(error.text)}]"
