"""Runs a command that was typed or pressed in a chat.

A name is looked up among the quick commands first, then the built-in commands, then the skills.
"""

import json
from dataclasses import replace
from functools import partial

from core.agent.skills import SkillLibrary
from core.base.command_words import normalize_name
from core.base.errors import UserError, admin_required_error
from core.base.text import Formatted, Style, block, lines
from core.chat import messages, turns
from core.commands.command import CommandContext, Reply
from core.commands.grammar import HelpRequested
from core.commands.listing import quick_commands
from core.commands.registry import Commands, UnknownCommand
from core.delivery.outbox import Outbox, find_slot, new_failure_slot
from core.platforms.incoming import ButtonPress, IncomingMessage
from core.platforms.types import Post, Role, governing_chat
from core.services import Services
from core.sessions import authorization
from core.sessions.inbox_event import InboxEvent
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage


async def run_command(services: Services, inbox_event: InboxEvent, line: str) -> None:
    """Run a command line, then queue its reply and mark the event done in one transaction."""

    def show(reply: Reply) -> None:
        services.tasks.start(services.get(Outbox).send(inbox_event.to, _to_post(reply)))

    ctx = CommandContext(services, inbox_event.caller, inbox_event, show)
    try:
        reply = await _dispatch(ctx, services.secrets.mask(line))
    except HelpRequested as help_request:
        reply = Reply(Formatted(Style.BLOCK, help_request.text))
    except UnknownCommand:
        if isinstance(inbox_event.event, ButtonPress) or inbox_event.to.direct or inbox_event.event.mentioned:
            raise
        reply = Reply()  # in a group it may be for another bot, or not a command at all

    def finish(tx: Tx) -> None:
        slot = new_failure_slot() if reply.exit_code else None
        if reply.in_place and isinstance(inbox_event.event, ButtonPress):
            slot = find_slot(tx, inbox_event.to, inbox_event.event.message)
        if reply.text or reply.files or reply.warnings:
            services.get(Outbox).put(tx, inbox_event.to, _to_post(reply), slot=slot)
        inbox_event.mark_done(tx)

    await retry_storage(partial(services.db.write, finish))


async def _dispatch(ctx: CommandContext, line: str) -> Reply:
    """Follow any aliases, then run the quick command, built-in command or skill that the line names."""
    registry = ctx.services.get(Commands)
    typed_name, rest = _split_command(line)
    quick_by_name = quick_commands(ctx.services.profile) if isinstance(ctx.chat.event, IncomingMessage) else {}
    name = typed_name
    aliases_followed: list[str] = []
    while quick := quick_by_name.get(name):
        if aliases_followed and registry.has_command(name):
            break  # an alias's target is the built-in command, even if a quick command has the same name
        _check_allowed(ctx, typed_name)
        if quick.role == Role.ADMIN and not ctx.caller.is_admin:
            raise admin_required_error()
        if quick.type == "exec":
            from core.commands.quick import run_quick

            return await run_quick(ctx.services, quick)
        if name in aliases_followed:
            names = " → ".join(f"/{alias}" for alias in (*aliases_followed, name))
            raise UserError("These aliases form a loop: {names}", names=names)
        aliases_followed.append(name)
        line = f"{quick.target.strip().removeprefix('/')} {rest}"
        name, rest = _split_command(line)
    if not registry.has_command(name):
        if reply := await _run_skill(ctx, typed_name, name, rest):
            return reply
        await registry.preload()  # the error suggests a command
    await retry_storage(partial(registry.prepare, name))
    invocation = registry.parse_line(line)
    command = invocation.command
    family = command.path.partition(" ")[0]
    # A button's hidden command, such as `model-pick`, is allowed if the command that it is named after is.
    _check_allowed(ctx, typed_name, family, name.partition("-")[0] if command.hidden else family)
    reply = await invocation.run(ctx)
    if invocation.as_json and reply.data is not None:
        return Reply(block(json.dumps(reply.data, ensure_ascii=False, indent=2, default=str), "json"))
    return reply


async def _run_skill(ctx: CommandContext, typed_name: str, name: str, text: str) -> Reply | None:
    """Start a turn with the skill of this name. Returns None if there is no such skill."""
    services, inbox_event = ctx.services, ctx.chat
    platform = governing_chat(ctx.caller.id, inbox_event.to).platform
    skill = await services.get(SkillLibrary).invocation(ctx.profile, ctx.caller, ctx.audience, platform, name, text)
    if not skill:
        return None
    _check_allowed(ctx, typed_name)
    prompt = await messages.build_prompt(services, inbox_event, skill.text)
    prompt = replace(prompt, preface=f"{skill.preface}\n{prompt.preface}")
    await services.db.write(lambda tx: turns.start(services, tx, inbox_event, prompt))
    return Reply()


def _split_command(line: str) -> tuple[str, str]:
    """Return the command's normalized name, and the rest of the line."""
    first, *rest = line.split(None, 1) or [""]
    return normalize_name(first), "".join(rest)


def _check_allowed(ctx: CommandContext, *names: str) -> None:
    """Raise unless the settings allow the caller one of these commands.

    Button presses are checked too, because a client can send any action.
    """
    allowed = authorization.allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    if allowed is not None and allowed.isdisjoint(names):
        raise admin_required_error()


def _to_post(reply: Reply) -> Post:
    return Post(lines(*reply.warnings, reply.text or None), reply.buttons, reply.files)
