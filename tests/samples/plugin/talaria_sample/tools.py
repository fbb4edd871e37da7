"""Adds the toolset `text`."""

from talaria.api import Effect, ToolContext, tool


@tool(toolset="text", effect=Effect.READ_ONLY)
async def count_words(ctx: ToolContext, text: str) -> str:
    """Count the words in a text."""
    return str(len(text.split()))
