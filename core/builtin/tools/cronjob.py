"""The `cronjob` tool, which manages scheduled jobs. Only a command can set a job's script, folder or model."""

import json
from dataclasses import replace
from typing import Any, Literal

from core.base.errors import UserError
from core.base.text import join_text
from core.cron import permissions, targets, views
from core.cron.jobs import Job, StoredJob, audience_of
from core.cron.service import JobService
from core.delivery.readers import audience_at
from core.guard.risks import Crossing
from core.platforms.audience import Audience, describe
from core.runs.run import SourceKind
from core.storage.sqlite import Tx
from core.tools.registry import ToolRegistry
from core.tools.tool import Effect, ToolContext, tool

MAX_LISTED_JOBS = 50


def _service_for(ctx: ToolContext) -> JobService:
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


@tool(
    toolset="cronjob",
    effect=Effect.UNREPEATABLE,
    available_if=lambda execution: execution.spec.source is not SourceKind.CARD,
    risk=_crossing,
    deferred=True,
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
) -> str:
    """Manage reminders and scheduled jobs. schedule: 30m (once), every 2h, five-field cron or an ISO time. A job
    knows only its prompt, and its answer comes to this chat unless deliver is local or PLATFORM[:CHAT[:THREAD]]."""
    execution, services = ctx.execution, ctx.execution.services
    service = _service_for(ctx)
    toolsets = services.get(ToolRegistry).toolsets(execution)
    if deliver and deliver not in (targets.ORIGIN, targets.LOCAL) and "messaging" not in toolsets:
        raise UserError("Delivering to another chat needs the messaging toolset.")
    fields = {"schedule": schedule, "prompt": prompt, "name": name, "repeat": repeat, "deliver": deliver or None}
    changes: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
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
                return service.list_visible(tx)[:MAX_LISTED_JOBS]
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
