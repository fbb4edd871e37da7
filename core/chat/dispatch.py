"""Runs a command that was typed or pressed in a chat: a quick command, else a built-in, else a skill."""

import json
from dataclasses import replace
from functools import partial

from core.agent.skills import Skills
from core.chat import access, messages, turns
from core.chat.visit import Visit
from core.chat.vocabulary import Post, Pressed, Role, Said
from core.commands.command import CommandContext, Reply
from core.commands.grammar import HelpAsked
from core.commands.listing import quick_commands
from core.commands.registry import Commands, UnknownCommand
from core.commands.words import name_of
from core.delivery.outbox import Outbox, failure_slot, slot_of
from core.refusal import Refusal, admins_only
from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently
from core.text import Marked, Style, block, lines


async def run_command(services: Services, visit: Visit, line: str) -> None:
    def show(reply: Reply) -> None:
        services.tasks.start(services.get(Outbox).send(visit.to, _post(reply)))

    try:
        reply = await _reply_to(CommandContext(services, visit.caller, visit, show), services.secrets.mask(line))
    except HelpAsked as asked:
        reply = Reply(Marked(Style.BLOCK, asked.text))
    except UnknownCommand:
        if isinstance(visit.event, Pressed) or visit.to.direct or visit.event.mentioned:
            raise
        reply = Reply()  # it may be another bot's, or no command at all

    def finish(tx: Tx) -> None:
        slot = failure_slot() if reply.exit_code else None
        if reply.in_place and isinstance(visit.event, Pressed):
            slot = slot_of(tx, visit.to, visit.event.message)
        if reply.text or reply.files or reply.warnings:
            services.get(Outbox).put(tx, visit.to, _post(reply), slot=slot)
        visit.settle(tx)

    await persistently(partial(services.db.write, finish))


async def _reply_to(ctx: CommandContext, line: str) -> Reply:
    registry, (typed, rest) = ctx.services.get(Commands), _parted(line)
    quick_ones = quick_commands(ctx.services.profile) if isinstance(ctx.chat.event, Said) else {}
    name, followed = typed, list[str]()
    while (quick := quick_ones.get(name)) and not (followed and registry.knows(name)):  # an alias means the built-in
        _check_allowed(ctx, typed)
        if quick.role == Role.ADMIN and not ctx.caller.is_admin:
            raise admins_only()
        if quick.type == "exec":
            from core.commands.quick import run_quick

            return await run_quick(ctx.services, quick)
        if name in followed:
            raise Refusal("These aliases form a loop: {names}", names=" → ".join(f"/{n}" for n in (*followed, name)))
        followed.append(name)
        await registry.warm()
        name, rest = _parted(line := f"{quick.target.strip().removeprefix('/')} {rest}")
    await registry.warm()
    if not registry.knows(name) and (reply := await _run_skill(ctx, typed, name, rest)):
        return reply
    invocation = registry.from_line(line)
    command = invocation.command
    family = command.path.partition(" ")[0]
    # A button's command, such as `model-pick`, goes with the one that it is named after.
    _check_allowed(ctx, typed, family, name.partition("-")[0] if command.hidden else family)
    reply = await invocation.run(ctx)
    if invocation.as_json and reply.data is not None:
        return Reply(block(json.dumps(reply.data, ensure_ascii=False, indent=2, default=str), "json"))
    return reply


async def _run_skill(ctx: CommandContext, typed: str, name: str, text: str) -> Reply | None:
    services, visit = ctx.services, ctx.chat
    if not (skill := await services.get(Skills).invocation(services.profile, visit.to.platform, name, text)):
        return None
    _check_allowed(ctx, typed)
    said = await messages.prompt_of(services, visit, skill.text)
    prompt = replace(said, preface=f"{skill.preface}\n{said.preface}")
    await services.db.write(lambda tx: turns.start(services, tx, visit, prompt))
    return Reply()


def _parted(line: str) -> tuple[str, str]:
    first, *rest = line.split(None, 1) or [""]
    return name_of(first), "".join(rest)


def _check_allowed(ctx: CommandContext, *names: str) -> None:
    """Presses are checked too, since a client can send any action it likes."""
    allowed = access.allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    if allowed is not None and allowed.isdisjoint(names):
        raise admins_only()


def _post(reply: Reply) -> Post:
    return Post(lines(*reply.warnings, reply.text or None), reply.buttons, reply.files)
