"""The `/goal` command, which keeps the agent working until a judge model finds the goal met."""

from core.base.errors import UserError
from core.base.text import Phrase, lines
from core.chat import messages
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.delegation import goals
from core.delegation.goals import Goal
from core.platforms.types import Role
from core.sessions import sessions
from core.storage.sqlite import Tx


@command("goal", role=Role.MEMBER, on=Surface.CHAT)
async def goal(ctx: CommandContext, text: Verbatim = "") -> Reply:
    """Keep working until a judge model finds the goal met: goal [TEXT|status|pause|resume|clear]."""
    actions = {"": _status, "status": _status, "pause": _pause, "resume": _resume}
    actions |= dict.fromkeys(("clear", "stop", "done", "cancel", "off"), _clear)
    action = actions.get(text.lower().rstrip(".!"))
    return await action(ctx) if action else await _start(ctx, text)


async def _status(ctx: CommandContext) -> Reply:
    found = await ctx.services.db.read(lambda tx: _require_goal(ctx, tx))
    max_turns = ctx.services.profile.settings.goals.max_turns
    state, text = "paused", Phrase("Paused. Continue with {command}.", command="/goal resume")
    if found.met:
        state, text = "met", Phrase("The goal has been met.")
    elif found.run or found.is_held:
        state, text = "active", Phrase("Working, on turn {turn} of {limit}.", turn=found.turns + 1, limit=max_turns)
    data = {"goal": found.text, "state": state, "turns": found.turns}
    return Reply(lines(Phrase("Goal: {text}", text=found.text), text), data)


async def _pause(ctx: CommandContext) -> Reply:
    def pause(tx: Tx) -> None:
        _require_goal(ctx, tx)
        goals.pause(tx, ctx.chat.session(tx))

    await ctx.services.db.write(pause)
    return Reply(Phrase("The goal is paused. A turn in progress ends with its next answer."))


async def _resume(ctx: CommandContext) -> Reply:
    found = await ctx.services.db.read(lambda tx: _require_goal(ctx, tx))
    if found.met or found.run or found.is_held:
        return await _status(ctx)
    if found.owner != ctx.caller.id:  # another person's prompt must not run with this caller's role
        raise UserError("That goal is someone else's. Set it again to make it yours.")
    return await _start(ctx, found.text)


async def _clear(ctx: CommandContext) -> Reply:
    await ctx.services.db.write(lambda tx: goals.clear(tx, ctx.chat.session(tx)))
    return Reply(Phrase("The goal is cleared."))


async def _start(ctx: CommandContext, text: str) -> Reply:
    prompt = await messages.build_prompt(ctx.services, ctx.chat, text)
    await ctx.services.db.write(lambda tx: goals.start(ctx.services, tx, ctx.chat, text, prompt))
    return Reply()


def _require_goal(ctx: CommandContext, tx: Tx) -> Goal:
    if found := goals.get(tx, sessions.current(tx, ctx.chat.conversation) or ""):
        return found
    raise UserError("There is no goal. Set one with {command}.", command="/goal TEXT")
