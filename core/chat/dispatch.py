"""Runs a command that was typed or pressed in a chat: a quick command, else a built-in, else a skill."""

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
from core.platforms.types import ButtonPress, IncomingMessage, Post, Role
from core.services import Services
from core.sessions import authorization
from core.sessions.inbox_event import InboxEvent
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage


async def run_command(services: Services, inbox_event: InboxEvent, line: str) -> None:
    def show(reply: Reply) -> None:
        services.tasks.start(services.get(Outbox).send(inbox_event.to, _to_post(reply)))

    try:
        reply = await _dispatch(
            CommandContext(services, inbox_event.caller, inbox_event, show), services.secrets.mask(line)
        )
    except HelpRequested as asked:
        reply = Reply(Formatted(Style.BLOCK, asked.text))
    except UnknownCommand:
        if isinstance(inbox_event.event, ButtonPress) or inbox_event.to.direct or inbox_event.event.mentioned:
            raise
        reply = Reply()  # it may be another bot's, or no command at all

    def finish(tx: Tx) -> None:
        slot = new_failure_slot() if reply.exit_code else None
        if reply.in_place and isinstance(inbox_event.event, ButtonPress):
            slot = find_slot(tx, inbox_event.to, inbox_event.event.message)
        if reply.text or reply.files or reply.warnings:
            services.get(Outbox).put(tx, inbox_event.to, _to_post(reply), slot=slot)
        inbox_event.mark_done(tx)

    await retry_storage(partial(services.db.write, finish))


async def _dispatch(ctx: CommandContext, line: str) -> Reply:
    registry, (typed, rest) = ctx.services.get(Commands), _split_command(line)
    quick_ones = quick_commands(ctx.services.profile) if isinstance(ctx.chat.event, IncomingMessage) else {}
    name, followed = typed, list[str]()
    while (quick := quick_ones.get(name)) and not (
        followed and registry.has_command(name)
    ):  # an alias means the built-in
        _check_allowed(ctx, typed)
        if quick.role == Role.ADMIN and not ctx.caller.is_admin:
            raise admin_required_error()
        if quick.type == "exec":
            from core.commands.quick import run_quick

            return await run_quick(ctx.services, quick)
        if name in followed:
            raise UserError("These aliases form a loop: {names}", names=" → ".join(f"/{n}" for n in (*followed, name)))
        followed.append(name)
        await registry.preload()
        name, rest = _split_command(line := f"{quick.target.strip().removeprefix('/')} {rest}")
    await registry.preload()
    if not registry.has_command(name) and (reply := await _run_skill(ctx, typed, name, rest)):
        return reply
    invocation = registry.parse_line(line)
    command = invocation.command
    family = command.path.partition(" ")[0]
    # A button's command, such as `model-pick`, goes with the one that it is named after.
    _check_allowed(ctx, typed, family, name.partition("-")[0] if command.hidden else family)
    reply = await invocation.run(ctx)
    if invocation.as_json and reply.data is not None:
        return Reply(block(json.dumps(reply.data, ensure_ascii=False, indent=2, default=str), "json"))
    return reply


async def _run_skill(ctx: CommandContext, typed: str, name: str, text: str) -> Reply | None:
    services, inbox_event = ctx.services, ctx.chat
    if not (
        skill := await services.get(SkillLibrary).invocation(services.profile, inbox_event.to.platform, name, text)
    ):
        return None
    _check_allowed(ctx, typed)
    said = await messages.build_prompt(services, inbox_event, skill.text)
    prompt = replace(said, preface=f"{skill.preface}\n{said.preface}")
    await services.db.write(lambda tx: turns.start(services, tx, inbox_event, prompt))
    return Reply()


def _split_command(line: str) -> tuple[str, str]:
    first, *rest = line.split(None, 1) or [""]
    return normalize_name(first), "".join(rest)


def _check_allowed(ctx: CommandContext, *names: str) -> None:
    """Presses are checked too, since a client can send any action it likes."""
    allowed = authorization.allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    if allowed is not None and allowed.isdisjoint(names):
        raise admin_required_error()


def _to_post(reply: Reply) -> Post:
    return Post(lines(*reply.warnings, reply.text or None), reply.buttons, reply.files)
