"""The `/heartbeat` command, which has the agent check in while a conversation is idle."""

import re

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, lines
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.cron import heartbeats, schedules
from core.cron.heartbeats import Heartbeat
from core.platforms.types import CONSOLE, Role
from core.sessions import sessions

_INTERVAL_AND_PROMPT = re.compile(r"(?:every\s+)?(\d*\s?[a-z]+)\s+(\S.*)", re.IGNORECASE | re.DOTALL)


@command("heartbeat", role=Role.MEMBER, on=Surface.CHAT, aliases=("hb",))
async def heartbeat(ctx: CommandContext, text: Verbatim = "") -> Reply:
    """Check in while this conversation is idle: heartbeat [every 10m PROMPT|status|pause|resume|clear]."""
    actions = {"": _status, "status": _status, "pause": _pause, "resume": _resume}
    actions |= dict.fromkeys(("clear", "stop", "off"), _clear)
    if action := actions.get(text.strip().lower()):
        return await action(ctx)
    return await _start(ctx, *_parse(text))


def _parse(text: str) -> tuple[str, int]:
    """Return the prompt and the interval in minutes."""
    try:
        if match := _INTERVAL_AND_PROMPT.fullmatch(text.strip()):
            schedule = schedules.parse(f"every {match[1]}", None)
            assert isinstance(schedule, schedules.Every)
            return match[2], schedule.minutes
    except UserError:
        pass
    raise UsageError(
        "Give an interval of at least a minute and a prompt, as in {example}.",
        example="/heartbeat every 10m Check the deployment",
    )


async def _start(ctx: CommandContext, prompt: str, minutes: int) -> Reply:
    if ctx.chat.to.platform == CONSOLE:
        raise UserError("A heartbeat needs the gateway, so it does not work in the terminal.")
    await ctx.services.db.write(lambda tx: heartbeats.start(ctx.services, tx, ctx.chat, prompt, minutes))
    return await _status(ctx)


async def _status(ctx: CommandContext) -> Reply:
    found = await _require(ctx)
    prompt = found.spec.prompt.text
    state = Phrase("It runs whenever this conversation has been idle for {count} min.", count=found.minutes)
    if found.next_at is None:
        state = Phrase("Paused. Continue with {command}.", command="/heartbeat resume")
    data = {"prompt": prompt, "minutes": found.minutes, "paused": found.next_at is None}
    return Reply(lines(Phrase("Heartbeat: {text}", text=prompt), state), data)


async def _pause(ctx: CommandContext) -> Reply:
    await ctx.services.db.write(lambda tx: heartbeats.pause(tx, ctx.chat.session(tx)))
    return await _status(ctx)


async def _resume(ctx: CommandContext) -> Reply:
    found = await _require(ctx)
    if found.spec.caller.id != ctx.caller.id:  # another person's prompt must not run with this caller's role
        raise UserError("That heartbeat is someone else's. Set it again to make it yours.")
    return await _start(ctx, found.spec.prompt.text, found.minutes)


async def _clear(ctx: CommandContext) -> Reply:
    await ctx.services.db.write(lambda tx: heartbeats.clear(tx, ctx.chat.session(tx)))
    return Reply(Phrase("The heartbeat is cleared."))


async def _require(ctx: CommandContext) -> Heartbeat:
    conversation = ctx.chat.conversation
    if found := await ctx.services.db.read(lambda tx: heartbeats.get(tx, sessions.current(tx, conversation) or "")):
        return found
    raise UserError("There is no heartbeat. Set one with {command}.", command="/heartbeat every 10m PROMPT")
