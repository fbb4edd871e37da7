"""Starts and stops a conversation's turns."""

from __future__ import annotations

import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from core.base.text import Phrase, Text
from core.chat.backlog_signal import BacklogSignal
from core.delivery.outbox import Outbox
from core.models.messages import User
from core.platforms.adapter import LocalChat
from core.platforms.incoming import IncomingEvent, IncomingMessage
from core.platforms.types import Address, Post
from core.runs import rows
from core.runs.questions import runs_awaiting_approval
from core.runs.queue import Pool, RunQueue
from core.runs.run import STOPPED, Run, RunSpec, RunState, SourceKind
from core.runs.runner import Runner
from core.services import Services
from core.sessions import inbox_holds, inbox_rows, routing, sessions
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Conversation, Session
from core.settings.effective import agent_at
from core.storage import records
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.root import Settings

# SQLite uses the index `open_runs_by_caller` only if a query has exactly these conditions.
_IS_OPEN_FOR_CALLER = "state != 'ended' AND json_extract(work, '$.caller.id') = ?"
_IS_QUEUED_TURN = f"{_IS_OPEN_FOR_CALLER} AND state = 'queued' AND json_extract(work, '$.source') IN ('chat', 'goal')"

MAX_MERGED_MESSAGES = 100  # in one turn
LATE_SECONDS = 10  # a message that arrives this long after it was sent is probably the first of several


def submit_message(services: Services, tx: Tx, inbox_event: InboxEvent, session: Session, prompt: User) -> None:
    """Queue a turn for an ordinary message. `busy_input_mode` decides what that does to a turn in progress."""
    settings, platform = services.profile.settings, inbox_event.to.platform
    mode = settings.display_for(platform, session.options.get("display")).busy_input_mode
    is_overheard = routing.is_overheard(settings.platform(platform), inbox_event.event)
    spec = make_spec(services, inbox_event, prompt, joins=mode != "queue", may_ignore=is_overheard)
    is_backlog = is_late(inbox_event.event) or inbox_holds.has_held_turn(tx, inbox_event)
    if is_backlog or not _fits(services, tx, session.id, spec):
        _hold(services, tx, inbox_event, spec)
        return
    ahead = rows.list_open(tx, session.id, limit=2)
    enqueue(services, tx, inbox_event, session, spec)
    if not ahead:
        return
    if mode == "interrupt":
        _interrupt(services, tx, ahead[0])
    elif len(ahead) == 1 and (notice := _queued_notice(tx, ahead[0], inbox_event, joins=mode == "steer")):
        services.get(Outbox).put(tx, inbox_event.to, Post(notice))


def start(services: Services, tx: Tx, inbox_event: InboxEvent, prompt: User, **details: Any) -> int | None:
    """Queue a turn for a command and return its id, or hold it until the caller may queue one and return None.

    `details` are fields of `RunSpec`.
    """
    spec, session = make_spec(services, inbox_event, prompt, **details), inbox_event.load_session(tx)
    is_behind_others = not spec.joins and inbox_holds.has_held_turn(tx, inbox_event)
    if is_behind_others or not _fits(services, tx, session.id, spec):
        _reset_session_if_due(services, tx, inbox_event, session)  # now, so that the command knows its turn's session
        _hold(services, tx, inbox_event, spec)
        return None
    return enqueue(services, tx, inbox_event, session, spec)


def make_spec(
    services: Services, inbox_event: InboxEvent, prompt: User, source: SourceKind = SourceKind.CHAT, **details: Any
) -> RunSpec:
    settings, to = services.profile.settings, inbox_event.to
    details = spec_overrides(services, to) | details
    instructions = "\n\n".join(filter(None, (agent_at(settings, to).prompt, details.pop("instructions", ""))))
    return RunSpec(source, inbox_event.caller, prompt, to, instructions=instructions, **details)


def enqueue(services: Services, tx: Tx, inbox_event: InboxEvent, session: Session, spec: RunSpec) -> int:
    """Queue a run whatever the caller's limit, mark the inbox event done, and return the run's id."""
    settings = services.profile.settings
    pool = Pool("chat", settings.max_concurrent_sessions) if settings.max_concurrent_sessions else None
    inbox_event.mark_done(tx)
    session_id = _reset_session_if_due(services, tx, inbox_event, session)
    run = services.get(RunQueue).enqueue(tx, session_id, spec, pool=pool)
    inbox_rows.set_run(tx, inbox_event, run)
    return run


def may_queue_another(services: Services, tx: Tx, caller: str) -> bool:
    """Return whether the caller may have another turn queued."""
    count: int = tx.value(f"SELECT count(*) FROM runs WHERE {_IS_QUEUED_TURN}", caller)
    return count < services.profile.settings.message_limits.queued


def spec_overrides(services: Services, to: Address) -> dict[str, Any]:
    """Return the fields of `RunSpec` that the chat sets. Only a terminal chat sets any."""
    adapter = services.adapters.get(to.platform)
    return dict(adapter.run_options) if isinstance(adapter, LocalChat) else {}


def stop_session(services: Services, tx: Tx, inbox_event: InboxEvent, session: str) -> int:
    """End a session's runs, and drop the earlier messages that have not become runs. Returns how many in all."""
    dropped = inbox_rows.drop_earlier(tx, inbox_event.conversation, inbox_event.id)
    return dropped + services.get(Runner).stop(tx, session)


async def stop(services: Services, inbox_event: InboxEvent) -> tuple[bool, bool]:
    """Stop the conversation's runs and their processes. Returns whether it had runs, and whether it had processes.

    In a channel where nothing is running, this stops the caller's runs in the channel's threads.
    """

    def end_runs(tx: Tx) -> tuple[list[str], bool]:
        session = inbox_event.session(tx)
        if stop_session(services, tx, inbox_event, session):
            return [session], True
        here = Conversation.from_key(inbox_event.conversation)
        if here.thread:
            return [session], False
        threads = {
            busy.id: busy.conversation
            for busy in busy_sessions(tx, inbox_event.caller.id)
            if busy.conversation and Conversation.from_key(busy.conversation).is_same_chat(here)
        }
        for conversation in threads.values():
            inbox_rows.drop_earlier(tx, conversation, inbox_event.id)
        ended = sum(services.get(Runner).stop(tx, thread) for thread in threads)
        return [session, *threads], ended > 0

    stopped, had_runs = await services.db.write(end_runs)
    from core.terminals.terminals import Terminals

    terminals = services.get(Terminals)
    had_processes = any(map(terminals.processes, stopped))
    for session in stopped:
        await terminals.stop(session)
    return had_runs, had_processes


def busy_sessions(tx: Tx, caller: str) -> list[Session]:
    """Return the sessions in which this person has an open run."""
    query = f"SELECT DISTINCT session FROM runs WHERE {_IS_OPEN_FOR_CALLER}"
    return [sessions.get(tx, session) for (session,) in tx.all(query, caller)]


def is_due_for_reset(settings: Settings, active_at: float, now: float) -> bool:
    """Return whether `session_reset` replaces a session that was last active at this time."""
    policy = settings.session_reset
    if policy.mode in ("idle", "both") and now - active_at >= 60 * policy.idle_minutes:
        return True
    if policy.mode not in ("daily", "both"):
        return False
    shift = timedelta(hours=policy.at_hour)  # so that a day starts at the hour of the reset
    last_active_day, today = (
        (datetime.fromtimestamp(moment, settings.zone) - shift).date() for moment in (active_at, now)
    )
    return today > last_active_day


def is_late(event: IncomingEvent) -> bool:
    return isinstance(event, IncomingMessage) and 0 < event.sent_at < time.time() - LATE_SECONDS


def _fits(services: Services, tx: Tx, session: str, spec: RunSpec) -> bool:
    """Return whether the caller may queue this turn, or it can be merged with others that are queued."""
    if may_queue_another(services, tx, spec.caller.id):
        return True
    query = f"""
        SELECT count(*), total(length(json_extract(work, '$.prompt'))) FROM runs
        WHERE {_IS_QUEUED_TURN} AND session = ? AND json_extract(work, '$.joins')
    """
    ((count, length),) = tx.all(query, spec.caller.id, session)
    length += len(spec.prompt.preface) + len(spec.prompt.text)
    max_length = services.profile.settings.message_limits.characters
    return bool(spec.joins and 0 < count < MAX_MERGED_MESSAGES and length <= max_length)


def _hold(services: Services, tx: Tx, inbox_event: InboxEvent, spec: RunSpec) -> None:
    """Leave a turn in the inbox, for the `Backlog` to queue."""
    inbox_rows.save_body(tx, inbox_event, services.secrets)
    inbox_holds.hold_turn(tx, inbox_event, services.secrets.mask(records.dump(spec)))
    tx.after_commit(services.get(BacklogSignal).on_event_held)


def _reset_session_if_due(services: Services, tx: Tx, inbox_event: InboxEvent, session: Session) -> str:
    """Return the session for a new turn: the current one, or a new one if a reset is due."""
    settings = services.profile.settings
    if not is_due_for_reset(settings, session.active_at, time.time()):
        return session.id
    if sessions.is_empty(tx, session.id) or rows.list_open_in_tree(tx, session.id):
        return session.id
    if settings.session_reset.notify:
        notice = Phrase(
            "This is a new session, because some time has passed. {command} reopens the previous one.",
            command="/resume",
        )
        services.get(Outbox).put(tx, inbox_event.to, Post(notice))
    return inbox_event.new_session(tx)


def _interrupt(services: Services, tx: Tx, current: Run) -> None:
    """Stop the current run and its subagents. Queued messages stay, and the next turn reads them all."""
    if current.state is not RunState.QUEUED:
        for run in rows.list_open_in_tree(tx, current.session):
            if run.id == current.id or (run.root == current.id and run.session != current.session):
                services.get(Runner).end(tx, run.id, STOPPED)


def _queued_notice(tx: Tx, current: Run, inbox_event: InboxEvent, *, joins: bool) -> Text | None:
    """Return the notice that a message has to wait, or None if the current run will read it."""
    if current.id in runs_awaiting_approval(tx):
        return Phrase("Queued. The previous turn is waiting for an approval. Stop it with {command}.", command="/stop")
    if current.state is RunState.WAITING:
        return Phrase(
            "Queued. The previous turn is waiting for an answer or its subagents. Stop it with {command}.",
            command="/stop",
        )
    if joins and current.spec.caller == inbox_event.caller:
        return None
    return Phrase("Queued for the next turn.")
