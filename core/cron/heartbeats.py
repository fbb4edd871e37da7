"""Heartbeats: a prompt that runs in a conversation's own session whenever that has been idle for a while."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from core.base.text import Markdown, Phrase, Text
from core.chat import turns
from core.cron.notifier import jobs_notifier
from core.models.messages import User
from core.platforms.audience import Audience
from core.platforms.types import Post
from core.runs import rows
from core.runs.observer import RunObserver
from core.runs.queue import RunQueue
from core.runs.run import STOPPED, Outcome, Run, RunEnded, RunResult, RunSpec, SourceKind
from core.runs.runner import Runner
from core.runs.silence import SILENT, is_silent
from core.runs.source import Source
from core.services import Services
from core.sessions import authorization, inbox_rows, membership, sessions
from core.sessions.inbox_event import InboxEvent
from core.storage import records
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution

_PREFACE = f"[A heartbeat: this conversation has been idle. If there is nothing new to report, answer only {SILENT}.]"


@dataclass(frozen=True)
class Heartbeat:
    spec: RunSpec
    minutes: int
    next_at: float | None  # None while it is paused


def get(tx: Tx, session: str) -> Heartbeat | None:
    row = tx.one("SELECT * FROM heartbeats WHERE session = ?", session)
    return Heartbeat(records.load(RunSpec, row["work"]), row["minutes"], row["next_at"]) if row else None


def start(services: Services, tx: Tx, inbox_event: InboxEvent, prompt: str, minutes: int) -> None:
    """Set the heartbeat of the conversation's session, for the event's caller."""
    spec = turns.make_spec(services, inbox_event, User(prompt, preface=_PREFACE), SourceKind.HEARTBEAT, attended=False)
    spec = replace(spec, origin=replace(inbox_event.to, reply_to="", token=""))
    row = (inbox_event.session(tx), services.secrets.mask(records.dump(spec)), minutes, time.time() + 60 * minutes)
    tx.run("REPLACE INTO heartbeats VALUES (?, ?, ?, ?)", *row)
    tx.after_commit(jobs_notifier(services).notify)


def pause(tx: Tx, session: str) -> None:
    tx.run("UPDATE heartbeats SET next_at = NULL WHERE session = ?", session)


def clear(tx: Tx, session: str) -> None:
    tx.run("DELETE FROM heartbeats WHERE session = ?", session)


def clear_all(tx: Tx, person: str) -> None:
    """Delete the heartbeats that a person has set, also in sessions that others write in."""
    tx.run("DELETE FROM heartbeats WHERE json_extract(work, '$.caller.id') = ?", person)


def fire_due(services: Services, tx: Tx, limit: int) -> None:
    """Queue a run for each due heartbeat whose conversation is idle. Missed times become one."""
    for (session,) in tx.all("SELECT session FROM heartbeats WHERE next_at <= ? LIMIT ?", time.time(), limit):
        _fire(services, tx, sessions.get(tx, session))


def _fire(services: Services, tx: Tx, session: sessions.Session) -> None:
    heartbeat = get(tx, session.id)
    assert heartbeat and heartbeat.spec.origin
    to, conversation = heartbeat.spec.origin, session.conversation or ""
    caller = authorization.current_caller(tx, services.profile.settings, heartbeat.spec.caller, to)
    # `/new` replaces a session, and `/resume` can move one to other readers.
    is_current = sessions.current(tx, conversation) == session.id
    if not (caller and is_current and session.audience == Audience.of(to, caller.id)):
        clear(tx, session.id)
        return
    now, interval = time.time(), 60 * heartbeat.minutes
    is_busy = rows.list_open(tx, session.id, limit=1) or inbox_rows.has_pending(tx, conversation)
    next_at = (now if is_busy else min(session.active_at, now)) + interval
    if next_at <= now:
        services.get(RunQueue).enqueue(tx, session.id, replace(heartbeat.spec, caller=caller))
        next_at = now + interval
    tx.run("UPDATE heartbeats SET next_at = ? WHERE session = ?", next_at, session.id)


class HeartbeatSource(Source):
    """Posts a heartbeat's answer, unless it has nothing to report. A failure pauses the heartbeat."""

    async def create_observer(self, execution: Execution) -> RunObserver:
        def stop(tx: Tx) -> None:
            clear(tx, execution.session.id)
            self.services.get(Runner).end(tx, execution.run.id, STOPPED)

        if await membership.has_lost_access(self.services, execution.caller.id, execution.spec.origin):
            await execution.write(stop)
            raise RunEnded
        return RunObserver()

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        text: Text = ""
        if result.answer:
            text = "" if is_silent(result.answer.text) else Markdown(result.answer.text)
        elif result.outcome is not Outcome.STOPPED:
            pause(tx, run.session)
            text = Phrase(
                "The heartbeat is paused. {cause} Continue with {command}.",
                cause=result.cause,
                command="/heartbeat resume",
            )
        if text:
            self.notify(tx, run, Post(text))
