"""The `cronjob` tool, which manages scheduled jobs. Only a command can set a job's script, folder or model."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from core.base.errors import UserError
from core.base.text import join_text
from core.builtin.tools import conditions
from core.cron import permissions, targets
from core.cron.jobs import Job, StoredJob, audience_of
from core.delivery.readers import audience_at
from core.guard.risks import Crossing
from core.history.rooms import Rooms
from core.platforms.adapter import HistoryWindow, PlatformError
from core.platforms.audience import Audience, describe
from core.storage.sqlite import Tx
from core.tools.registry import ToolRegistry
from core.tools.tool import Effect, ToolContext, tool

if TYPE_CHECKING:
    from core.cron.service import JobService

MAX_NOTIFIED = 5
MAX_MESSAGES_SEARCHED = 200  # for the people to notify


def _service_for(ctx: ToolContext) -> JobService:
    from core.cron.service import JobService

    execution = ctx.execution
    return JobService(execution.services, execution.caller, execution.spec.origin, execution.audience)


async def _crossing(
    ctx: ToolContext, action: str, job_id: str, prompt: str | None, name: str | None, deliver: str | None
) -> Crossing | None:
    """Have the caller confirm a job whose words or results would reach another audience."""
    execution, services = ctx.execution, ctx.execution.services
    if action not in ("create", "update") or not (prompt or name or deliver):
        return None

    def other_readers(tx: Tx) -> tuple[Job, set[Audience]]:
        new_job = Job("", execution.caller, "", origin=execution.spec.origin)
        old = new_job if action == "create" else _service_for(ctx).find(tx, job_id).job
        job = replace(old, prompt=prompt or old.prompt, name=name or old.name, deliver=deliver or old.deliver)
        permissions.check_allowed(job, execution.caller)
        readers = {audience_at(tx, to) for to in targets.resolve(services, job) if to != job.origin}
        if action == "update":
            readers.add(audience_of(job))
        return job, {reader for reader in readers if not reader.can_read(execution.audience)}

    job, readers = await services.db.read(other_readers)
    if not readers:
        return None
    ordered = sorted(readers, key=lambda reader: reader.key)
    content = "\n".join(filter(None, (job.name, job.prompt)))
    return Crossing(content, join_text(", ", map(describe, ordered)), ",".join(reader.key for reader in ordered))


async def _find_people(ctx: ToolContext, names: list[str]) -> tuple[tuple[str, str], ...]:
    """Return the id and name of each person, from among the caller and those who have written in the room lately."""
    execution, at = ctx.execution, ctx.execution.spec.origin
    if len(names) > MAX_NOTIFIED:
        raise UserError("A job can notify at most {count} people.", count=MAX_NOTIFIED)
    caller = execution.caller
    people = {caller.id: caller.name}
    if at and Audience.room(at) == execution.audience and set(names) - {"me"}:
        room = at if at.private_thread else replace(at, thread="")
        try:
            window = HistoryWindow(MAX_MESSAGES_SEARCHED, max_threads=5)
            messages = await execution.services.get(Rooms).read(room, window, seconds=20)
        except PlatformError as error:
            raise UserError("The room's people could not be looked up: {cause}", cause=str(error)) from None
        people |= {
            f"{at.platform}:{each.author_id}": each.author for each in messages if each.author_id and not each.ours
        }
    found = {}
    for name in names:
        wanted = name.removeprefix("@").casefold()
        matches = [person for person, its in people.items() if wanted in (its.casefold(), *its.casefold().split())]
        if len(matches := [caller.id] if name == "me" else matches) != 1:
            raise UserError("Nobody, or more than one person, called {name} has written here lately.", name=name)
        found[matches[0]] = people[matches[0]]
    return tuple(found.items())


@tool(
    toolset="cronjob",
    effect=Effect.UNREPEATABLE,
    available_if=conditions.is_not_card,
    risk=_crossing,
    rare_options=("name", "repeat", "skills", "deliver"),
)
async def cronjob(
    ctx: ToolContext,
    action: Literal["create", "list", "update", "pause", "resume", "run", "remove"],
    job_id: str = "",
    schedule: str | None = None,
    prompt: str | None = None,
    name: str | None = None,
    repeat: int | None = None,
    skills: list[str] | None = None,
    deliver: str | None = None,
    notify: list[str] | None = None,
) -> str:
    """Manage reminders and scheduled jobs. schedule: 30m (once), every 2h, five-field cron or an ISO time. A job
    knows only its prompt, and answers in this chat. notify: in a room, whom it is for, by name or "me".

    A one-time job notifies the user by default. deliver: local or PLATFORM[:CHAT[:THREAD]], in place of this chat.
    """
    from core.cron import views

    execution, services = ctx.execution, ctx.execution.services
    service = _service_for(ctx)
    toolsets = services.get(ToolRegistry).toolsets(execution)
    if deliver and deliver not in (targets.ORIGIN, targets.LOCAL) and "messaging" not in toolsets:
        raise UserError("Delivering to another chat needs the messaging toolset.")
    fields = {"schedule": schedule, "prompt": prompt, "name": name, "repeat": repeat, "deliver": deliver or None}
    changes: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    if notify is not None:
        changes["notify"] = await _find_people(ctx, notify)
    if skills is not None:
        changes["skills"] = await service.check_skills(skills)
    if changes.keys() & {"prompt", "skills"}:  # a job must not get more tools than the run that wrote its prompt
        changes["toolsets"] = tuple(sorted(toolsets))

    def apply(tx: Tx) -> list[StoredJob]:
        if action in ("update", "resume", "run") and ((job := service.find(tx, job_id).job).script or job.workdir):
            # The guard does not check a job's script, and its prompt can write anywhere in its folder.
            raise UserError("A job with a script or a folder is changed or started only by command. Ask for /cron.")
        match action:
            case "list":
                return service.list_visible(tx)
            case "create":
                return [service.create(tx, **{"schedule": "", **changes})]
            case "update":
                return [service.edit(tx, job_id, **changes)]
        operations = {"pause": service.pause, "resume": service.resume, "run": service.run, "remove": service.remove}
        return [operations[action](tx, job_id)]

    jobs = await execution.write(lambda tx: [views.as_data(services, tx, item) for item in apply(tx)])
    if action == "remove":
        return "Removed."
    return json.dumps([{key: value for key, value in item.items() if value} for item in jobs], ensure_ascii=False)
