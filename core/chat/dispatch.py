"""Runs a command that was typed or pressed in a chat: a quick command first, else a built-in."""

import json
from functools import partial

from core.chat.visit import Visit
from core.chat.vocabulary import Post, Pressed, Role
from core.commands.command import CommandContext, Reply
from core.commands.grammar import HelpAsked
from core.commands.words import name_of
from core.delivery.outbox import slot_of
from core.refusal import Refusal
from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently
from core.text import block, lines

_NEVER_SHADOWED = ("stop", "approve", "deny", "new", "help")
_ALWAYS_ALLOWED = ("help", "whoami", "stop")


async def run_command(services: Services, visit: Visit, line: str) -> None:
    await services.db.run("UPDATE inbox SET state = 'begun' WHERE id = ?", visit.id)

    def show(reply: Reply) -> None:
        services.tasks.start(services.outbox.send(visit.to, _post(reply)))

    reply = await _reply_to(CommandContext(services, visit.caller, visit, show), line)

    def finish(tx: Tx) -> None:
        slot = None
        if reply.in_place and isinstance(visit.event, Pressed):
            slot = slot_of(tx, visit.to, visit.event.message)
        if reply.text or reply.files or reply.warnings:
            services.outbox.put(tx, visit.to, _post(reply), slot=slot)
        visit.settle(tx)

    await persistently(partial(services.db.write, finish))


async def _reply_to(ctx: CommandContext, line: str) -> Reply:
    settings = ctx.services.profile.settings
    first, *rest = line.split(None, 1) or [""]
    name, typed = name_of(first), not isinstance(ctx.chat.event, Pressed)
    allowed = [name_of(each.lstrip("/")) for each in settings.platform(ctx.chat.to.platform).user_allowed_commands]
    if allowed and typed and not ctx.caller.is_admin and name not in (*allowed, *_ALWAYS_ALLOWED):
        raise Refusal("Only an admin can do that.")
    quick = next((quick for key, quick in settings.quick_commands.items() if name_of(key) == name), None)
    if quick and typed and name not in _NEVER_SHADOWED:
        if quick.role == Role.ADMIN and not ctx.caller.is_admin:
            raise Refusal("Only an admin can do that.")
        if quick.type == "exec":
            from core.commands.quick import run_quick

            return await run_quick(ctx.services, quick)
        line = " ".join([quick.target.removeprefix("/"), *rest])
    try:
        invocation = ctx.services.commands.from_line(line)
    except HelpAsked as asked:
        return Reply(block(asked.text))
    reply = await invocation.run(ctx)
    if invocation.as_json and reply.data is not None:
        return Reply(block(json.dumps(reply.data, ensure_ascii=False, indent=2, default=str), "json"))
    return reply


def _post(reply: Reply) -> Post:
    return Post(lines(*reply.warnings, reply.text or None), reply.buttons, reply.files)
