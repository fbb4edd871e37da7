"""View and erase what the agent remembers, and review pending memory changes."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from core.agent import held_memories, memory
from core.agent.memory import Fact, MemoryChange, MemoryTarget
from core.base.errors import UserError, admin_required_error
from core.base.text import Phrase, Text, bold, lines
from core.commands.command import CommandContext, Reply, RestOfLine, command
from core.commands.listing import more_in_private
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Button, ButtonStyle, Role

T = TypeVar("T")


@command("memory", role=Role.MEMBER, aliases=("memory list",))
async def show(ctx: CommandContext) -> Reply:
    """Show what is remembered here: facts about you, and the agent's notes."""
    facts, notes = _visible(ctx, "user", ctx.audience), _visible(ctx, "memory", ctx.audience)
    private = Audience.person(ctx.caller.id)
    only_private = {*_visible(ctx, "user", private), *_visible(ctx, "memory", private)} - {*facts, *notes}
    text = lines(
        lines(bold(Phrase("About you")), memory.format_facts(facts))
        if facts
        else Phrase("Nothing is remembered about you here."),
        lines(bold(Phrase("The agent's notes")), memory.format_facts(notes)) if notes else None,
        more_in_private(ctx, len(only_private)),
    )
    return Reply(text, {"user": list(map(_fact_json, facts)), "memory": list(map(_fact_json, notes))})


@command("memory forget", role=Role.MEMBER)
async def forget(ctx: CommandContext, words: RestOfLine, *, note: bool = False) -> Reply:
    """Erase the fact about you that contains these words. With --note, erase one of the agent's notes."""
    fact = memory.find_unique(_visible(ctx, "memory" if note else "user", ctx.audience), words)
    if note and fact.file.audience == TEAM and not ctx.caller.is_admin:
        raise admin_required_error()
    await _erase_and_refresh(ctx, partial(fact.file.update, remove=[fact.text]), "" if note else ctx.caller.id)
    return Reply(Phrase("Forgotten."))


@command("memory erase", role=Role.MEMBER, aliases=("memory clear",))
async def erase(ctx: CommandContext, *, yes: bool = False) -> Reply:
    """Erase everything that the agent remembers about you."""
    if not yes:
        button = Button(Phrase("Erase"), "/memory erase --yes", ButtonStyle.DANGER)
        return Reply(
            Phrase("This erases every fact about you. Add --yes to confirm."), buttons=((button,),), exit_code=1
        )
    services, count = ctx.services, 0
    for name in services.home.profiles():  # a card's worker keeps what it learns in its own profile
        for file in memory.all_facts_files(services.profiles.get(name), ctx.caller.id):
            if file.path.exists():
                count += await _erase_and_refresh(ctx, file.erase, ctx.caller.id)
    await services.db.write(partial(held_memories.delete_all, person=ctx.caller.id))
    return Reply(Phrase("Facts erased: {count}. Your sessions are kept.", count=count), {"erased": count})


@command("memory pending", role=Role.MEMBER)
async def pending(ctx: CommandContext) -> Reply:
    """List the memory changes that are waiting for your approval."""
    held = {number: change for number, (_, change) in (await _list_pending(ctx)).items()}
    rows = (_format_change(number, change) for number, change in held.items())
    data = [{"id": number, **vars(change), "caller": change.caller.id} for number, change in held.items()]
    return Reply(lines(*rows) or Phrase("Nothing is waiting."), data)


@command("memory approve", role=Role.MEMBER)
async def approve(ctx: CommandContext, number: int) -> Reply:
    """Approve a pending memory change."""
    profile, change = await _get_pending(ctx, number)
    memory.check_allowed(ctx.services.profiles.get(profile), change)
    await asyncio.to_thread(memory.apply, ctx.services.profiles.get(profile), change)
    await ctx.services.db.write(partial(held_memories.delete, number=number))
    return Reply(Phrase("Saved."))


@command("memory reject", role=Role.MEMBER)
async def reject(ctx: CommandContext, number: int) -> Reply:
    """Reject a pending memory change."""
    await _get_pending(ctx, number)
    await ctx.services.db.write(partial(held_memories.delete, number=number))
    return Reply(Phrase("Rejected."))


def _visible(ctx: CommandContext, target: MemoryTarget, audience: Audience) -> list[Fact]:
    return memory.visible_facts(ctx.profile, ctx.caller, target, audience)


def _fact_json(fact: Fact) -> dict[str, object]:
    return {"text": fact.text, "private": fact.file.audience.is_person, "audience": fact.file.audience.key}


async def _erase_and_refresh(ctx: CommandContext, edit: Callable[[], T], person: str) -> T:
    """Apply an edit, and remove what it erased from the prompts of open sessions at once."""
    from core.agent import prompt_context  # loads pydantic

    invalidate = partial(prompt_context.invalidate, person=person)
    await ctx.services.db.write(invalidate)  # first too, since after a crash there may be nothing left to erase
    result = await asyncio.to_thread(edit)
    await ctx.services.db.write(invalidate)
    return result


async def _list_pending(ctx: CommandContext) -> dict[int, tuple[str, MemoryChange]]:
    """Return the caller's pending changes by number. The CLI shows everyone's, as its user can read the files."""
    person = ctx.caller.id if ctx.inbox_event else None
    held = await ctx.services.db.read(partial(held_memories.list_changes, person=person))
    return {
        number: (profile, change)
        for number, (profile, change) in held.items()
        if ctx.audience.is_person or ctx.audience.can_read(change.audience)
    }


async def _get_pending(ctx: CommandContext, number: int) -> tuple[str, MemoryChange]:
    if found := (await _list_pending(ctx)).get(number):
        return found
    raise UserError("You have no pending memory change {number} here.", number=number)


def _format_change(number: int, change: MemoryChange) -> Text:
    return f"{number}. {change.action} ({change.target}): {' → '.join(filter(None, (change.old_text, change.content)))}"
