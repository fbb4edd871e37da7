"""The `memory` tool, which saves facts for later sessions."""

import asyncio

from core.agent import held_memories
from core.agent import memory as memories
from core.agent.memory import MemoryAction, MemoryChange, MemoryTarget
from core.builtin.tools import conditions
from core.guard.risks import Crossing
from core.platforms.audience import TEAM, describe
from core.tools.tool import Effect, ToolContext, tool


def _change(
    ctx: ToolContext, action: MemoryAction, target: MemoryTarget, content: str, old_text: str, everywhere: bool
) -> MemoryChange:
    """Build a change, or raise `UserError` if the caller may not make it."""
    execution, audience = ctx.execution, ctx.execution.audience
    change = MemoryChange(
        execution.caller, audience.is_person, target, action, content, old_text, audience.key, everywhere
    )
    memories.check_allowed(execution.profile, change)
    return change


async def _risk(
    ctx: ToolContext, action: MemoryAction, target: MemoryTarget, content: str, old_text: str, everywhere: bool
) -> Crossing | None:
    change = _change(ctx, action, target, content, old_text, everywhere)
    old = memories.old_fact(ctx.execution.profile, change)
    if not memories.is_for_team(change, old) or (action, target) == ("remove", "user"):
        return None
    removed = [f"- {old.text}"] if old else []
    added = [] if action == "remove" else [f"+ {content}" if old else content]
    return Crossing("\n".join(removed + added), describe(TEAM), TEAM.key)


@tool(
    toolset="memory",
    effect=Effect.REPEATABLE,
    risk=_risk,
    available_if=conditions.has_memory,
)
async def memory(
    ctx: ToolContext,
    action: MemoryAction,
    target: MemoryTarget,
    content: str = "",
    old_text: str = "",
    everywhere: bool = False,
) -> str:
    """Keep a short, lasting fact: about this user, or your own note. It is known only in this chat, unless the user
    wants it everywhere. old_text picks an entry."""
    execution, change = ctx.execution, _change(ctx, action, target, content, old_text, everywhere)
    if not execution.profile.settings.memory.write_approval:
        return f"Done. It now holds {await asyncio.to_thread(memories.apply, execution.profile, change)} characters."
    number = await execution.write(
        lambda tx: held_memories.add(tx, execution.profile.name, change, execution.services.secrets)
    )
    return f"Not saved yet. Tell the user to send: /memory approve {number}"
