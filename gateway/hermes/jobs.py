"""Scheduled jobs, from `cron/jobs.json`."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from core.chat import access
from core.chat.vocabulary import OPERATOR, Caller, Role
from core.cron import jobs, rules
from core.cron.jobs import Job
from core.models.model import Choice
from core.refusal import Refusal
from core.storage.sqlite import Tx
from core.text import Phrase, Text
from core.tools.selection import expand
from gateway.hermes.move import Marks, Move, Record, digest, judge, recall, remember, unreadable
from gateway.hermes.origins import said_from

_UNSUPPORTED = ("base_url", "context_from")
_CHANGED_BY_RUNNING = ("next_run_at", "last_run_at", "last_status", "last_error", "last_delivery_error")


async def bring(move: Move) -> None:
    for number, record in enumerate(move.read_json("cron/jobs.json").get("jobs") or (), 1):
        try:
            await move.services.db.write(partial(_bring, move, record))
        except (Refusal, LookupError, TypeError, ValueError, AttributeError) as error:
            move.leave(f"job {number} of cron/jobs.json", unreadable(error))


def _bring(move: Move, record: Record, tx: Tx) -> None:
    job = _job(move, tx, record)
    theirs = digest({key: value for key, value in record.items() if key not in _CHANGED_BY_RUNNING})
    if not move.should_bring(f"job {job.title}", judge(recall(tx, "job", job.id), theirs, _mark(tx, job.id))):
        return
    obstacle, fired = _obstacle(job, record), int((record.get("repeat") or {}).get("completed") or 0)
    is_off = record.get("state") != "completed" and (record.get("enabled") is False or record.get("state") == "paused")
    tx.run("DELETE FROM jobs WHERE id = ?", job.id)
    stored = jobs.add(move.services, tx, job, paused=is_off or bool(obstacle), fired=fired)
    if due := record.get("next_run_at"):  # an interval keeps its rhythm
        stored = jobs.plan(move.services, tx, stored, last_due=min(_moment(due), stored.next_at or 0) or None)
    if obstacle:
        move.report.notes.append(Phrase("The job {name} is paused. {cause}", name=job.title, cause=obstacle))
    elif stored.state == "completed" and due and not fired:  # unlike one that repeats, it has no other chance
        tx.run("UPDATE jobs SET next_at = ? WHERE id = ?", _moment(due), job.id)
        move.report.notes.append(Phrase("The job {name} is overdue, and runs when the gateway starts.", name=job.title))
    remember(tx, "job", {job.id: Marks(theirs, _mark(tx, job.id) or "")})
    move.report.brought["jobs"] += 1


def _mark(tx: Tx, job: str) -> str | None:
    row = tx.one("SELECT body, paused, fired FROM jobs WHERE id = ?", job)
    return digest(tuple(row)) if row else None


def _job(move: Move, tx: Tx, record: Record) -> Job:
    profile, deliver, script = move.services.profile, record.get("deliver") or "local", record.get("script") or ""
    skills, toolsets = record.get("skills") or record.get("skill") or (), record.get("enabled_toolsets")
    job = Job(
        str(record["id"]),
        OPERATOR,
        _schedule(record["schedule"]),
        record.get("prompt") or "",
        record.get("name") or "",
        deliver=deliver if isinstance(deliver, str) else ",".join(deliver),
        repeat=int((record.get("repeat") or {}).get("times") or 0),
        skills=(skills,) if isinstance(skills, str) else tuple(skills),
        model=Choice(record.get("model") or "", record.get("provider") or ""),
        toolsets=tuple(sorted(expand(profile, toolsets))) if toolsets else None,
        script=script.rpartition("/scripts/")[2] if Path(script).is_absolute() else script,
        no_agent=bool(record.get("no_agent")),
        workdir=record.get("workdir") or "",
    )
    if not isinstance(record.get("origin"), dict):
        return job
    said = said_from(record["origin"])
    if not said.sender.id:
        return replace(job, origin=said.to)
    if caller := access.admit(tx, profile.settings, said):
        return replace(job, origin=said.to, owner=caller)
    member = Caller(f"{said.to.platform}:{said.sender.id}", said.sender.name, Role.MEMBER)
    by_role = bool(profile.settings.platform(said.to.platform).allowed_roles)
    return replace(job, origin=said.to, owner=member, by_role=by_role)


def _schedule(schedule: Record) -> str:
    if schedule["kind"] == "interval":
        return f"every {int(schedule['minutes'])}m"
    return str(schedule["expr" if schedule["kind"] == "cron" else "run_at"])


def _moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _obstacle(job: Job, record: Record) -> Text | None:
    """Why it would not run as it did."""
    if used := [key for key in _UNSUPPORTED if record.get(key)]:
        return Phrase("It uses {keys}, which Talaria lacks.", keys=", ".join(used))
    try:
        rules.check(job, job.owner)
    except Refusal as refusal:
        return refusal.text
    return None
