"""Lets the events that a limit has delayed go on, once their time has come or their turns may be queued."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NoReturn

from core.chat import turns
from core.chat.backlog_signal import BacklogSignal
from core.platforms.adapter import can_deliver
from core.runs.run import RunSpec
from core.services import Services
from core.sessions import authorization, inbox_holds, inbox_rows, routing
from core.sessions.inbox_event import InboxEvent
from core.sessions.inbox_holds import HeldTurns
from core.storage import records
from core.storage.sqlite import Tx
from core.storage.tasks import check_repeatedly, retry_storage

QUIET_SECONDS = 0.5  # a backlog has no end marker, so it ends when no message has come for this long
MAX_COLLECT_SECONDS = 10
RECHECK_SECONDS = 5  # another process can shorten a queue, by ending a run, and does not say so


class Backlog:
    """Releases held events. `start` begins to handle one that the rate limit had delayed."""

    def __init__(self, services: Services, start: Callable[[InboxEvent], None]) -> None:
        self._services, self._start = services, start
        self._signal = services.get(BacklogSignal)

    async def serve(self) -> NoReturn:
        async def check() -> float | None:
            next_at = await retry_storage(partial(self._services.db.write, self._release))
            return None if next_at is None else next_at - time.time()

        await check_repeatedly(check, self._signal.changed)

    def _release(self, tx: Tx) -> float | None:
        """Release what can go on now, and return the time at which to check again."""
        now = time.time()
        for inbox_event in inbox_holds.list_due(tx, now):
            if self._is_served_here(inbox_event):
                inbox_holds.release(tx, inbox_event)
                if admitted := self._authorize_again(tx, inbox_event):
                    tx.after_commit(partial(self._start, admitted))
        all_held = inbox_holds.list_held_turns(tx)
        tx.after_commit(partial(self._signal.set_has_held_turns, bool(all_held)))
        times = [inbox_holds.first_due_after(tx, now), *(self._release_turns(tx, held, now) for held in all_held)]
        return min(filter(None, times), default=None)

    def _release_turns(self, tx: Tx, held: HeldTurns, now: float) -> float:
        """Queue as many of the held turns as the limit allows, and return the time at which to check again."""
        is_arriving = now < held.last_held_at + QUIET_SECONDS or inbox_rows.is_handling(tx, held.conversation)
        if is_arriving and now < held.first_held_at + MAX_COLLECT_SECONDS:
            return now + QUIET_SECONDS / 2
        while turns.may_queue_another(self._services, tx, held.caller) and (batch := list(self._next_batch(tx, held))):
            first_run = None
            for inbox_event, spec in batch:
                inbox_holds.release(tx, inbox_event)
                if admitted := self._authorize_again(tx, inbox_event):
                    merged = replace(spec, caller=admitted.caller, follows=first_run)
                    run = turns.enqueue(self._services, tx, admitted, admitted.load_session(tx), merged)
                    first_run = first_run or run
        return now + RECHECK_SECONDS

    def _next_batch(self, tx: Tx, held: HeldTurns) -> Iterator[tuple[InboxEvent, RunSpec]]:
        """Yield the first held turns that fit in one. A turn that a command such as `/queue` made stays separate."""
        remaining = self._services.profile.settings.message_limits.characters
        for index, (inbox_event, work) in enumerate(inbox_holds.read_held_turns(tx, held, turns.MAX_MERGED_MESSAGES)):
            spec = records.load(RunSpec, work)
            remaining -= len(spec.prompt.preface) + len(spec.prompt.text)
            is_command = routing.command_line(inbox_event.event) is not None
            if not self._is_served_here(inbox_event) or (index > 0 and (is_command or remaining < 0)):
                return
            yield inbox_event, spec
            if is_command:
                return

    def _is_served_here(self, inbox_event: InboxEvent) -> bool:
        return can_deliver(self._services.adapters.get(inbox_event.to.platform), inbox_event.to)

    def _authorize_again(self, tx: Tx, inbox_event: InboxEvent) -> InboxEvent | None:
        """Return the event with its author's present role. If they have lost access meanwhile, it is dropped."""
        if caller := authorization.authorize(tx, self._services.profile.settings, inbox_event.event):
            return replace(inbox_event, caller=caller)
        inbox_event.mark_done(tx)
        return None
