"""Starts and stops a conversation's turns."""

from __future__ import annotations

import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from core.base.errors import UserError
from core.base.text import Phrase, Text
from core.delivery.outbox import Outbox
from core.models.messages import User
from core.platforms.adapter import LocalChat
from core.platforms.types import Address, Post
from core.runs import rows
from core.runs.queue import Pool, RunQueue
from core.runs.run import STOPPED, Run, RunSpec, RunState, SourceKind
from core.runs.runner import Runner
from core.services import Services
from core.sessions import inbox_rows, sessions
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Conversation, Session
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals

if TYPE_CHECKING:
    from core.settings.root import Settings

_IS_OPEN_FOR_CALLER = (
    "state != 'ended' AND json_extract(work, '$.caller.id') = ?"  # as the index `open_runs_by_caller` has it
)


def submit_message(services: Services, tx: Tx, inbox_event: InboxEvent, prompt: User) -> None:
    """Queue an ordinary message, which treats a turn in progress as `busy_input_mode` says."""
    session = sessions.get(tx, inbox_event.session(tx))
    mode = services.profile.settings.display_for(
        inbox_event.to.platform, session.options.get("display")
    ).busy_input_mode
    ahead = rows.list_open(tx, session.id)
    start(services, tx, inbox_event, prompt, joins=mode != "queue")
    if not ahead:
        return
    if mode == "interrupt":
        _interrupt(services, tx, ahead[0])
    elif len(ahead) == 1 and (notice := _queued_notice(ahead[0], inbox_event, joins=mode == "steer")):
        services.get(Outbox).put(tx, inbox_event.to, Post(notice))


def start(
    services: Services,
    tx: Tx,
    inbox_event: InboxEvent,
    prompt: User,
    source: SourceKind = SourceKind.CHAT,
    **details: Any,
) -> int:
    """Queue a turn, and settle the visit. `details` are fields of `Work`. It refuses before it writes anything."""
    settings, to = services.profile.settings, inbox_event.to
    most = settings.message_limits.queued
    if (
        tx.value(f"SELECT count(*) FROM runs WHERE {_IS_OPEN_FOR_CALLER} AND state = 'queued'", inbox_event.caller.id)
        >= most
    ):
        raise UserError("Message not accepted: you already have {count} queued. Send it again later.", count=most)
    details = spec_overrides(services, to) | details
    instructions = (channel_prompt(settings, to), details.pop("instructions", ""))
    spec = RunSpec(
        source, inbox_event.caller, prompt, to, instructions="\n\n".join(filter(None, instructions)), **details
    )
    pool = Pool("chat", settings.max_concurrent_sessions) if settings.max_concurrent_sessions else None
    inbox_event.mark_done(tx)
    return services.get(RunQueue).enqueue(tx, _reset_session_if_due(services, tx, inbox_event), spec, pool=pool)


def channel_prompt(settings: Settings, to: Address) -> str:
    prompts = settings.platform(to.platform).channel_prompts
    return prompts.get(to.thread) or prompts.get(to.chat, "")


def spec_overrides(services: Services, to: Address) -> dict[str, Any]:
    """The fields of `Work` that a chat itself decides."""
    return dict(adapter.work) if isinstance(adapter := services.adapters.get(to.platform), LocalChat) else {}


def stop_session(services: Services, tx: Tx, inbox_event: InboxEvent, session: str) -> int:
    """End a session's runs, and drop the messages still on their way to it. Returns how many there were."""
    dropped = inbox_rows.drop_earlier(tx, inbox_event)
    return dropped + services.get(Runner).stop(tx, session)


async def stop(services: Services, inbox_event: InboxEvent) -> bool:
    """Whether anything was running. In a channel with nothing running, it reaches the caller's threads there."""

    def end_runs(tx: Tx) -> tuple[list[str], bool]:
        session = inbox_event.session(tx)
        if stop_session(services, tx, inbox_event, session):
            return [session], True
        here = Conversation.from_key(inbox_event.conversation)
        threads = [
            each.id
            for each in busy_sessions(tx, inbox_event.caller.id)
            if not here.thread and each.conversation and Conversation.from_key(each.conversation).is_same_chat(here)
        ]
        return [session, *threads], sum(services.get(Runner).stop(tx, each) for each in threads) > 0

    stopped, was_running = await services.db.write(end_runs)
    for session in stopped:
        await services.get(Terminals).stop(session)
    return was_running


def busy_sessions(tx: Tx, caller: str) -> list[Session]:
    """Those in which this person has an open run."""
    return [
        sessions.get(tx, each)
        for (each,) in tx.all(f"SELECT DISTINCT session FROM runs WHERE {_IS_OPEN_FOR_CALLER}", caller)
    ]


def is_due_for_reset(settings: Settings, active_at: float, now: float) -> bool:
    policy = settings.session_reset
    if policy.mode in ("idle", "both") and now - active_at >= 60 * policy.idle_minutes:
        return True
    if policy.mode not in ("daily", "both"):
        return False
    shift = timedelta(hours=policy.at_hour)
    then, today = ((datetime.fromtimestamp(moment, settings.zone) - shift).date() for moment in (active_at, now))
    return today > then


def _reset_session_if_due(services: Services, tx: Tx, inbox_event: InboxEvent) -> str:
    settings, session = services.profile.settings, sessions.get(tx, inbox_event.session(tx))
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


def _interrupt(services: Services, tx: Tx, live: Run) -> None:
    """Messages that are waiting stay, and are heard with the newest."""
    if live.state is not RunState.QUEUED:
        for run in rows.list_open_in_tree(tx, live.session):
            if run.id == live.id or (run.root == live.id and run.session != live.session):
                services.get(Runner).end(tx, run.id, STOPPED)


def _queued_notice(live: Run, inbox_event: InboxEvent, *, joins: bool) -> Text | None:
    if live.state is RunState.WAITING:
        return Phrase(
            "Queued. The previous turn is waiting for an answer or its subagents. Stop it with {command}.",
            command="/stop",
        )
    return None if joins and live.spec.caller == inbox_event.caller else Phrase("Queued for the next turn.")
