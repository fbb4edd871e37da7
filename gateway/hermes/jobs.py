"""Imports scheduled jobs from `cron/jobs.json`."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.base.text import Phrase, Text
from core.cron import jobs, permissions
from core.cron.jobs import Job
from core.models.model import ModelChoice
from core.platforms.types import OPERATOR, Caller, Role
from core.sessions import authorization
from core.storage.sqlite import Tx
from core.tools.toolset_names import expand
from gateway.hermes.migration import (
    Fingerprints,
    HermesRecord,
    Migration,
    decide_import,
    digest,
    load_fingerprints,
    save_fingerprints,
    unreadable_reason,
)
from gateway.hermes.origins import message_from_origin

_UNSUPPORTED = ("base_url", "context_from")
_CHANGED_BY_RUNNING = ("next_run_at", "last_run_at", "last_status", "last_error", "last_delivery_error")


async def import_jobs(migration: Migration) -> None:
    for number, record in enumerate(migration.read_json("cron/jobs.json").get("jobs") or (), 1):
        try:
            await migration.services.db.write(partial(_import_job, migration, record))
        except (UserError, LookupError, TypeError, ValueError, AttributeError) as error:
            migration.report_skipped(f"job {number} of cron/jobs.json", unreadable_reason(error))


def _import_job(migration: Migration, record: HermesRecord, tx: Tx) -> None:
    job = _parse_job(migration, tx, record)
    theirs = digest({key: value for key, value in record.items() if key not in _CHANGED_BY_RUNNING})
    decision = decide_import(load_fingerprints(tx, "job", job.id), theirs, _fingerprint(tx, job.id))
    if not migration.should_import(f"job {job.title}", decision):
        return
    pause_reason = _reason_to_pause(job, record)
    fired = int((record.get("repeat") or {}).get("completed") or 0)
    is_disabled = record.get("state") != "completed" and (
        record.get("enabled") is False or record.get("state") == "paused"
    )
    tx.run("DELETE FROM jobs WHERE id = ?", job.id)
    stored = jobs.add(migration.services, tx, job, paused=is_disabled or bool(pause_reason), fired=fired)
    if due := record.get("next_run_at"):  # an interval continues from Hermes's due time
        stored = jobs.save_and_schedule(
            migration.services, tx, stored, last_due=min(_parse_timestamp(due), stored.next_at or 0) or None
        )
    if pause_reason:
        migration.report.notes.append(Phrase("The job {name} is paused. {cause}", name=job.title, cause=pause_reason))
    elif stored.state == "completed" and due and not fired:  # an overdue one-off job would otherwise never run
        tx.run("UPDATE jobs SET next_at = ? WHERE id = ?", _parse_timestamp(due), job.id)
        migration.report.notes.append(
            Phrase("The job {name} is overdue, and runs when the gateway starts.", name=job.title)
        )
    save_fingerprints(tx, "job", {job.id: Fingerprints(theirs, _fingerprint(tx, job.id) or "")})
    migration.report.imported["jobs"] += 1


def _fingerprint(tx: Tx, job: str) -> str | None:
    row = tx.one("SELECT body, paused, fired FROM jobs WHERE id = ?", job)
    return digest(tuple(row)) if row else None


def _parse_job(migration: Migration, tx: Tx, record: HermesRecord) -> Job:
    """Build a job from Hermes's record. It belongs to whoever created it, if that is known."""
    profile = migration.services.profile
    deliver = record.get("deliver") or "local"
    script = record.get("script") or ""
    skills = record.get("skills") or record.get("skill") or ()
    toolsets = record.get("enabled_toolsets")
    job = Job(
        str(record["id"]),
        OPERATOR,
        _parse_schedule(record["schedule"]),
        record.get("prompt") or "",
        record.get("name") or "",
        deliver=deliver if isinstance(deliver, str) else ",".join(deliver),
        repeat=int((record.get("repeat") or {}).get("times") or 0),
        skills=(skills,) if isinstance(skills, str) else tuple(skills),
        model=ModelChoice(record.get("model") or "", record.get("provider") or ""),
        toolsets=tuple(sorted(expand(profile, toolsets))) if toolsets else None,
        script=script.rpartition("/scripts/")[2] if Path(script).is_absolute() else script,
        no_agent=bool(record.get("no_agent")),
        workdir=record.get("workdir") or "",
    )
    if not isinstance(record.get("origin"), dict):
        return job
    message = message_from_origin(record["origin"])
    if not message.sender.id:
        return replace(job, origin=message.to)
    if caller := authorization.authorize(tx, profile.settings, message):
        return replace(job, origin=message.to, owner=caller)
    member = Caller(f"{message.to.platform}:{message.sender.id}", message.sender.name, Role.MEMBER)
    return replace(job, origin=message.to, owner=member)


def _parse_schedule(schedule: HermesRecord) -> str:
    if schedule["kind"] == "interval":
        return f"every {int(schedule['minutes'])}m"
    return str(schedule["expr" if schedule["kind"] == "cron" else "run_at"])


def _parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _reason_to_pause(job: Job, record: HermesRecord) -> Text | None:
    """Return why the job would not run here as it did in Hermes, or None if it would."""
    if used := [key for key in _UNSUPPORTED if record.get(key)]:
        return Phrase("It uses {keys}, which Talaria lacks.", keys=", ".join(used))
    try:
        permissions.check_allowed(job, job.owner)
    except UserError as error:
        return error.text
    return None
