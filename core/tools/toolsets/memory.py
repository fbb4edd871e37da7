"""Saving what should outlast the session."""

import asyncio

from core.agent import held_memories
from core.agent import memory as memories
from core.agent.memory import Action, Change, Target
from core.tools.tool import Effect, ToolContext, tool


@tool(toolset="memory", effect=Effect.REPEATABLE, offered=lambda turn: bool(memories.targets(turn.profile)))
async def memory(ctx: ToolContext, action: Action, target: Target, content: str = "", old_text: str = "") -> str:
    """Keep a short, lasting fact for later sessions: about this user, or your own note. old_text picks an entry."""
    turn = ctx.turn
    change = Change(turn.caller, turn.in_private, target, action, turn.services.secrets.mask(content), old_text)
    if not turn.profile.settings.memory.write_approval:
        return f"Done. It now holds {await asyncio.to_thread(memories.apply, turn.profile, change)} characters."
    memories.check(turn.profile, change)
    number = await turn.write(lambda tx: held_memories.add(tx, turn.profile.name, change, turn.services.secrets))
    return f"Not saved yet. Tell the user to send: /memory approve {number}"
