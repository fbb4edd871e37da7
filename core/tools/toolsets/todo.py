"""A session's task list. It outlasts compression."""

from core.chat import sessions
from core.refusal import Refusal
from core.tools.tool import Effect, ToolContext, tool

MOST_CHARACTERS = 4000


@tool(toolset="todo", effect=Effect.REPEATABLE)
async def todo(ctx: ToolContext, todos: list[str] | None = None) -> str:
    """Replace your task list, or omit todos to read it. Start each with [ ] or [x]."""
    turn, options = ctx.turn, ctx.turn.session.options
    if todos is not None:
        if sum(map(len, todos)) > MOST_CHARACTERS:
            raise Refusal("Keep the list under {count} characters.", count=MOST_CHARACTERS)
        options["todos"] = [turn.services.secrets.mask(item.strip()) for item in todos if item.strip()]
        await turn.write(lambda tx: sessions.set_options(tx, turn.session.id, todos=options["todos"] or None))
    return "\n".join(options.get("todos", ())) or "The list is empty."
