"""Formats a job as JSON data and as text."""

from datetime import UTC, datetime
from typing import Any

from core.base.text import Phrase, Text, bold, code, join_text, lines, truncate
from core.cron import firings, schedules
from core.cron.firings import DeliveryStatus, FiringStatus
from core.cron.jobs import StoredJob, zone_for
from core.runs.questions import runs_awaiting_approval
from core.services import Services
from core.storage.sqlite import Tx

_LAST_RUNS = {
    FiringStatus.RUNNING: Phrase("running now"),
    FiringStatus.OK: Phrase("last run succeeded"),
    FiringStatus.STOPPED: Phrase("last run was stopped"),
    FiringStatus.ERROR: Phrase("last run failed"),
}
_DELIVERIES = {
    DeliveryStatus.PENDING: Phrase("not delivered yet"),
    DeliveryStatus.DELIVERED: Phrase("delivered"),
    DeliveryStatus.FAILED: Phrase("not delivered"),
}


def as_data(services: Services, tx: Tx, stored: StoredJob) -> dict[str, Any]:
    job, last = stored.job, firings.latest_by(tx, "job", stored.job.id)

    def iso(moment: float | None) -> str | None:
        zone = zone_for(services, job)
        return datetime.fromtimestamp(round(moment), UTC).astimezone(zone).isoformat() if moment else None

    return {
        "id": job.id,
        "name": job.title,
        "owner": job.owner.id,
        "prompt": job.prompt,
        "schedule": job.schedule,
        "state": stored.state,
        "next_run_at": iso(stored.next_at),
        "repeat": {"times": job.repeat or None, "completed": stored.fired},
        "deliver": job.deliver,
        "skills": list(job.skills),
        "model": job.model.model or None,
        "script": job.script or None,
        "no_agent": job.no_agent,
        "workdir": job.workdir or None,
        "last_run_at": last and iso(last.due),
        "last_status": last and last.status,
        "awaits_approval": last is not None and last.run in runs_awaiting_approval(tx),
        "last_error": last and last.failure,
        "last_delivery": last and last.delivery,
        "last_delivery_error": last and last.refusal,
    }


def as_text(services: Services, stored: StoredJob, data: dict[str, Any]) -> Text:
    """Format a job for a list. `data` is what `as_data` returned for it."""
    job, zone = stored.job, zone_for(services, stored.job)
    when = Phrase("paused") if stored.paused else Phrase("completed")
    if stored.next_at:
        when = Phrase("next {time}", time=schedules.format_time(stored.next_at, zone))
    details = (
        code(job.schedule),
        when,
        Phrase("{done} of {count} runs", done=stored.fired, count=job.repeat) if job.repeat else None,
        Phrase("to {place}", place=job.deliver),
        Phrase("waiting for an approval") if data["awaits_approval"] else _LAST_RUNS.get(data["last_status"]),
        _DELIVERIES.get(data["last_delivery"]),
    )
    error = data["last_error"] or data["last_delivery_error"]
    return lines(
        (code(job.id), " ", bold(job.title)), join_text(" · ", filter(None, details)), error and truncate(error, 300)
    )
