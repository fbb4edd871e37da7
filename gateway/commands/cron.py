"""Scheduled jobs."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from core.approvals.audit import record_crossing
from core.base.command_words import strip_quotes
from core.base.errors import UserError, admin_required_error
from core.base.files import expand_user
from core.base.host import HostKind
from core.base.text import Phrase, Text, join_text, lines
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, command
from core.commands.listing import more_in_private
from core.cron import schedules, views
from core.cron.jobs import JobState, StoredJob, audience_of
from core.cron.service import JobService
from core.models.model import ModelChoice
from core.platforms.types import Role
from core.storage.sqlite import Tx
from gateway.service import instance

MAX_JOBS_LISTED_IN_CHAT = 30

Name = Annotated[str, Arg(joined=True, metavar="JOB")]
Schedule = Annotated[str, Arg('30m, "every 2h", "0 9 * * 1-5" or an ISO time')]
Deliver = Annotated[str | None, Arg("origin, local, PLATFORM or PLATFORM:CHAT[:THREAD]", metavar="PLACE")]
Repeat = Annotated[int | None, Arg("stop after this many runs", metavar="N")]
Skills = Annotated[list[str] | None, Arg("load this skill first")]
Workdir = Annotated[str | None, Arg("work in this folder", metavar="FOLDER")]
Script = Annotated[
    str | None, Arg("a script in the home's scripts folder; its output is added to the prompt", metavar="FILE")
]
NoAgent = Annotated[bool, Arg("send the script's output as the message, without the agent")]
ModelName = Annotated[str | None, Arg("a model or a preset")]


@command("cron list", role=Role.MEMBER, aliases=("cron", "cron ls"))
async def list_jobs(ctx: CommandContext, *, all_: Annotated[bool, Arg("include completed jobs")] = False) -> Reply:
    """List scheduled jobs."""

    def read(tx: Tx) -> Reply:
        jobs = [job for job in _job_service(ctx).list_visible(tx) if all_ or job.state != JobState.COMPLETED]
        shown = jobs[:MAX_JOBS_LISTED_IN_CHAT] if ctx.inbox_event else jobs
        data = [views.as_data(ctx.services, tx, job) for job in shown]
        texts = [views.as_text(ctx.services, job, job_data) for job, job_data in zip(shown, data, strict=True)]
        if more := len(jobs) - len(data):
            texts.append(Phrase("and {count} more", count=more))
        elsewhere = more_in_private(ctx, _job_service(ctx).count_more_in_private(tx))
        return Reply(lines(join_text("\n\n", texts) or Phrase("There are no jobs here."), elsewhere), data)

    return await ctx.services.db.read(read)


@command("cron create", role=Role.MEMBER, aliases=("cron add",))
async def create(
    ctx: CommandContext,
    schedule: Schedule,
    prompt: RestOfLine = "",
    *,
    name: str = "",
    deliver: Deliver = None,
    repeat: Repeat = None,
    skill: Skills = None,
    workdir: Workdir = None,
    script: Script = None,
    no_agent: NoAgent = False,
    model: ModelName = None,
    provider: str = "",
) -> Reply:
    """Schedule a job."""
    schedule, prompt = schedules.split_schedule_and_prompt(schedule, prompt)
    prompt = strip_quotes(prompt) if ctx.inbox_event else prompt
    fields = await _job_fields(ctx, skill, workdir, model, provider, deliver=deliver, repeat=repeat, script=script)
    fields |= {"schedule": schedule, "prompt": prompt, "name": name, "no_agent": no_agent}
    if ctx.inbox_event is None:
        if not ctx.caller.is_admin:  # a member's job reports to the chat that made it
            raise admin_required_error()
        fields.setdefault("deliver", "local")
    return await _change(
        ctx, Phrase("Scheduled."), lambda service, tx: _audited(service, tx, service.create(tx, **fields))
    )


@command("cron edit", role=Role.MEMBER)
async def edit(
    ctx: CommandContext,
    job: Name,
    *,
    schedule: Annotated[Schedule | None, Arg(joined=True)] = None,
    prompt: RestOfLine | None = None,
    name: RestOfLine | None = None,
    deliver: Deliver = None,
    repeat: Repeat = None,
    skill: Skills = None,
    clear_skills: bool = False,
    workdir: Workdir = None,
    script: Script = None,
    no_agent: NoAgent = False,
    agent: Annotated[bool, Arg("undo --no-agent")] = False,
    model: ModelName = None,
    provider: str = "",
) -> Reply:
    """Edit a job. An empty value removes its script, folder or model."""
    fields = await _job_fields(
        ctx,
        skill or ([] if clear_skills else None),
        workdir,
        model,
        provider,
        schedule=schedule,
        prompt=prompt,
        name=name,
        deliver=deliver,
        repeat=repeat,
        script=script,
        no_agent=no_agent if no_agent or agent else None,
    )

    def change(service: JobService, tx: Tx) -> StoredJob:
        stored = service.edit(tx, job, **fields)
        return _audited(service, tx, stored) if deliver else stored

    return await _change(ctx, Phrase("Changed."), change)


@command("cron pause", role=Role.MEMBER)
async def pause(ctx: CommandContext, job: Name) -> Reply:
    """Pause a job until it is resumed."""
    return await _change(ctx, Phrase("Paused."), lambda service, tx: service.pause(tx, job))


@command("cron resume", role=Role.MEMBER)
async def resume(ctx: CommandContext, job: Name) -> Reply:
    """Resume a paused job from its next scheduled time."""
    return await _change(ctx, Phrase("Resumed."), lambda service, tx: service.resume(tx, job))


@command("cron run", role=Role.MEMBER)
async def run(ctx: CommandContext, job: Name) -> Reply:
    """Run a job now, in addition to its schedule."""
    return await _change(ctx, Phrase("Queued to run now."), lambda service, tx: service.run(tx, job))


@command("cron remove", role=Role.MEMBER, aliases=("cron rm", "cron delete"))
async def remove(ctx: CommandContext, job: Name) -> Reply:
    """Delete a job, and stop it if it is running. Output that no chat received is kept."""
    removed = (await ctx.services.db.write(lambda tx: _job_service(ctx).remove(tx, job))).job
    return Reply(Phrase("Removed the job {name}.", name=removed.title), {"id": removed.id})


@command("cron status", role=Role.MEMBER)
async def status(ctx: CommandContext) -> Reply:
    """Show whether jobs will run, and when the next one is due."""
    jobs, warnings = await ctx.services.db.read(_job_service(ctx).list_visible), _gateway_down_warnings(ctx)
    counts, next_at = Counter(job.state for job in jobs), jobs[0].next_at if jobs else None
    text = lines(
        *warnings,
        Phrase(
            "Jobs: {scheduled} scheduled, {paused} paused.",
            scheduled=counts[JobState.SCHEDULED],
            paused=counts[JobState.PAUSED],
        ),
        Phrase("Next: {time}", time=schedules.format_time(next_at, ctx.services.profile.settings.zone))
        if next_at
        else None,
    )
    data = {
        "running": not warnings,
        "scheduled": counts[JobState.SCHEDULED],
        "paused": counts[JobState.PAUSED],
        "next_at": next_at,
    }
    return Reply(text, data)


def _job_service(ctx: CommandContext) -> JobService:
    return JobService(ctx.services, ctx.caller, ctx.inbox_event.to if ctx.inbox_event else None)


async def _change(ctx: CommandContext, confirmation: Text, change: Callable[[JobService, Tx], StoredJob]) -> Reply:
    def write(tx: Tx) -> Reply:
        stored = change(_job_service(ctx), tx)
        data = views.as_data(ctx.services, tx, stored)
        return Reply(lines(confirmation, views.as_text(ctx.services, stored, data)), data)

    return replace(await ctx.services.db.write(write), warnings=_gateway_down_warnings(ctx))


def _gateway_down_warnings(ctx: CommandContext) -> tuple[Text, ...]:
    if (ctx.inbox_event and ctx.services.host.is_gateway) or instance.find(ctx.services.home, HostKind.GATEWAY):
        return ()
    return (Phrase("The gateway is not running, so no job runs until it starts."),)


async def _job_fields(
    ctx: CommandContext,
    skills: list[str] | None,
    workdir: str | None,
    model: str | None,
    provider: str,
    **other_fields: Any,
) -> dict[str, Any]:
    """Return the job fields that the user gave, checked and resolved. None means that a flag was not given."""
    fields = {key: value for key, value in other_fields.items() if value is not None}
    if skills is not None:
        fields["skills"] = await _job_service(ctx).check_skills(skills)
    if workdir is not None:
        fields["workdir"] = workdir and await asyncio.to_thread(_full_path, workdir, from_here=ctx.inbox_event is None)
    if model or provider:
        from core.models.choices import resolve_choice  # loads pydantic

        if not ctx.caller.is_admin:
            raise UserError("Only an admin can choose a job's model.")
        fields["model"] = resolve_choice(ctx.services.profile, model or "", provider)
    elif model is not None:
        fields["model"] = ModelChoice()
    return fields


def _full_path(typed: str, *, from_here: bool) -> str:
    path = expand_user(typed)
    return str(path.absolute() if from_here else path)


def _audited(service: JobService, tx: Tx, stored: StoredJob) -> StoredJob:
    """Record in the audit log each other audience that the job's results will reach."""
    for reader in service.other_readers(tx, stored.job):
        record_crossing(tx, service.caller, f"job {stored.job.id}", audience_of(stored.job), reader)
    return stored
