"""Saving what should outlast the session."""

import asyncio

from core.agent import memory as memories
from core.agent.memory import Action, Change, Target
from core.storage import records
from core.tools.tool import Effect, ToolContext, tool


@tool(toolset="memory", effect=Effect.REPEATABLE, offered=lambda turn: bool(memories.targets(turn.profile)))
async def memory(ctx: ToolContext, action: Action, target: Target, content: str = "", old_text: str = "") -> str:
    """Keep a short, lasting fact for later sessions: about this user, or your own note. old_text picks an entry."""
    turn = ctx.turn
    change = Change(turn.caller, turn.in_private, target, action, turn.services.secrets.mask(content), old_text)
    if not turn.profile.settings.memory.write_approval:
        return f"Done. It now holds {await asyncio.to_thread(memories.apply, turn.profile, change)} characters."
    memories.check(turn.profile, change)
    row = (turn.caller.id, turn.profile.name, turn.services.secrets.mask(records.dump(change)))
    hold = "INSERT INTO held_memories (person, profile, change) VALUES (?, ?, ?) RETURNING id"
    number = await turn.write(lambda tx: tx.value(hold, *row))
    return f"Not saved yet. Tell the user to send: /memory approve {number}"
