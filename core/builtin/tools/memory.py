"""The `memory` tool, which saves facts for later sessions."""

import asyncio

from core.agent import held_memories
from core.agent import memory as memories
from core.agent.memory import MemoryAction, MemoryChange, MemoryTarget
from core.tools.tool import Effect, ToolContext, tool


@tool(
    toolset="memory",
    effect=Effect.REPEATABLE,
    available_if=lambda execution: bool(memories.enabled_targets(execution.profile)),
)
async def memory(
    ctx: ToolContext, action: MemoryAction, target: MemoryTarget, content: str = "", old_text: str = ""
) -> str:
    """Keep a short, lasting fact for later sessions: about this user, or your own note. old_text picks an entry."""
    execution = ctx.execution
    change = MemoryChange(
        execution.caller, execution.is_private, target, action, execution.services.secrets.mask(content), old_text
    )
    if not execution.profile.settings.memory.write_approval:
        return f"Done. It now holds {await asyncio.to_thread(memories.apply, execution.profile, change)} characters."
    memories.check_allowed(execution.profile, change)
    number = await execution.write(
        lambda tx: held_memories.add(tx, execution.profile.name, change, execution.services.secrets)
    )
    return f"Not saved yet. Tell the user to send: /memory approve {number}"
