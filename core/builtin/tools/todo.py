"""The `todo` tool, which keeps a task list for the session. The list survives compression."""

from core.base.errors import UserError
from core.sessions import sessions
from core.tools.tool import Effect, ToolContext, tool

MAX_CHARACTERS = 4000


@tool(toolset="todo", effect=Effect.REPEATABLE, deferred=True)
async def todo(ctx: ToolContext, todos: list[str] | None = None) -> str:
    """Replace your task list, or omit todos to read it. Start each with [ ] or [x]."""
    execution, options = ctx.execution, ctx.execution.session.options
    if todos is not None:
        if sum(map(len, todos)) > MAX_CHARACTERS:
            raise UserError("Keep the list under {count} characters.", count=MAX_CHARACTERS)
        options["todos"] = [execution.services.secrets.mask(item.strip()) for item in todos if item.strip()]
        await execution.write(lambda tx: sessions.set_options(tx, execution.session.id, todos=options["todos"] or None))
    return "\n".join(options.get("todos", ())) or "The list is empty."
