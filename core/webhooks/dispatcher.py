"""Starts the work of stored events. Each route has a task of its own, so a slow script holds up no other route."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.faults import is_host_fault
from core.base.text import Phrase, Text, italic, lines
from core.repos.forges.markdown import as_plain_text
from core.services import Services
from core.sessions.admins import refresh_settings
from core.settings.webhooks import Route
from core.storage.sqlite import Tx
from core.storage.tasks import Tasks, check_repeatedly, retry_storage
from core.webhooks import cards, comments, events, scripts, threads
from core.webhooks.events import EventState, Work
from core.webhooks.intake import Intake
from core.webhooks.routes import Routes
from core.webhooks.source import WebhookSource, is_at_capacity
from core.webhooks.threads import Thread

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_MERGED_TEXTS, MAX_MERGED_LENGTH = 20, 40_000  # the latest of a burst; the rest are only counted
RECHECK_SECONDS = 10  # while a route has a backlog that cannot start
PAUSE_SECONDS = 0.02  # between checks, so that a flood of events does not cause a check for each
# The states that an event is found in only after a crash. Neither step can safely be repeated.
_INTERRUPTED = {
    EventState.IN_SCRIPT: Phrase(
        "The gateway stopped during its script. The outcome is unknown, and it was not repeated."
    ),
    EventState.COMMENTING: Phrase("The gateway stopped while it posted the comment, which may not have arrived."),
}


class Dispatcher:
    """Runs in the gateway."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._intake = services.get(Intake)
        self._tasks = Tasks()
        self._wakeups: dict[str, asyncio.Event] = {}  # by route
        self._start_times: defaultdict[str, deque[float]] = defaultdict(deque)  # by route, in the last minute

    async def serve(self) -> None:
        try:
            with self._intake.notifier.subscribe() as changed:
                await check_repeatedly(self._wake_routes, changed)
        finally:
            await self._tasks.cancel()

    async def _wake_routes(self) -> None:
        for name in await self._read(events.routes_with_backlog):
            if name not in self._wakeups:
                self._wakeups[name] = asyncio.Event()
                self._tasks.start(check_repeatedly(partial(self._check_route, name), self._wakeups[name]))
            self._wakeups[name].set()
        await asyncio.sleep(PAUSE_SECONDS)

    async def _check_route(self, name: str) -> float | None:
        """Take the route's next steps, and return the seconds until it may have more."""
        refresh_settings(self._services)
        try:
            self._services.get(Routes).get(name)
        except UserError as error:
            log.error("The events of the route %s wait: %s", name, error)
            await asyncio.sleep(RECHECK_SECONDS)
            return 0
        first = await self._read(partial(events.first_in_each_state, route=name))
        for state, cause in _INTERRUPTED.items():
            if state in first:
                await self._fail(first[state], name, cause)
                return 0
        for state, step in ((EventState.STARTING, self._start), (EventState.ANSWERED, self._comment)):
            if state in first:
                await self._attempt(first[state], name, step)
                return 0
        if event_id := first.get(EventState.RECEIVED):
            await self._attempt(event_id, name, self._run_script)
        wait = await self._merge_next(name)
        return 0 if event_id else wait

    async def _merge_next(self, name: str) -> float | None:
        """Merge the events of the route's next due thread, and return the seconds until the next step."""
        thread = await self._read(lambda tx: None if is_at_capacity(tx, name) else threads.next_due(tx, name))
        if thread is None:
            count, _ = await self._read(partial(events.backlog, route=name))
            return RECHECK_SECONDS if count else None
        if (wait := max((thread.due_at or 0) - time.time(), self._rate_limit_wait(name))) > 0:
            return min(wait, RECHECK_SECONDS)
        self._start_times[name].append(time.monotonic())
        await self._write(partial(_merge, thread=thread))
        return 0

    def _rate_limit_wait(self, name: str) -> float:
        times, minute_ago = self._start_times[name], time.monotonic() - 60
        while times and times[0] <= minute_ago:
            times.popleft()
        return times[0] - minute_ago if len(times) >= self._services.profile.settings.webhook.rate_limit else 0

    async def _attempt(self, event_id: int, name: str, step: Callable[[int, str, Route], Awaitable[None]]) -> None:
        """Take one step for an event, and record it as failed if that does not work."""
        try:
            route = self._services.get(Routes).require(name)
            if not route.enabled:
                raise UserError("The route is turned off.")
            await step(event_id, name, route)
        except Exception as error:
            if is_host_fault(error):
                log.error("Event %d will be tried again: %s", event_id, error)
                await asyncio.sleep(1)
            elif isinstance(error, UserError):
                await self._fail(event_id, name, error.text)
            else:
                log.exception("Event %d failed", event_id)
                await self._fail(event_id, name, UNEXPECTED_ERROR)

    async def _run_script(self, event_id: int, name: str, route: Route) -> None:
        event = await self._read(partial(events.load_body, event_id=event_id))
        assert event
        if route.script:
            await self._write(partial(events.set_state, event_id=event_id, state=EventState.IN_SCRIPT))
            event = await scripts.transform(self._services, name, route, event)
        if event:
            await self._write(partial(self._intake.queue, event_id=event_id, name=name, route=route, event=event))
        else:
            await self._write(lambda tx: events.set_state(tx, event_id, EventState.IGNORED, "its script dropped it"))

    async def _start(self, event_id: int, name: str, route: Route) -> None:
        """Start an event's work. A run or a post is queued in the transaction that records it as started."""
        source = self._services.get(WebhookSource)

        def load(tx: Tx) -> tuple[events.StoredEvent | None, Thread | None, Work]:
            thread_id, work = events.load_work(tx, event_id)
            return events.get(tx, event_id), threads.get(tx, thread_id), work

        event, thread, work = await self._read(load)
        assert event and thread
        if route.card:
            card = await cards.write_card(self._services, thread, event, route, route.card, work)
            await self._write(partial(_record_card, thread=thread, event_id=event_id, card=card))
        elif route.deliver_only:
            count = italic(Phrase("{count} events", count=work.count)) if work.count > 1 else None
            text = as_plain_text(work.text) if comments.is_comment(thread.address) else work.text
            await self._write(lambda tx: source.post(tx, thread, event_id, lines(text, count)))
        else:
            await self._write(lambda tx: source.start_run(tx, thread, event_id, route, work))

    async def _comment(self, event_id: int, name: str, route: Route) -> None:
        def begin(tx: Tx) -> tuple[Thread | None, Work]:
            thread_id, work = events.load_work(tx, event_id)
            events.set_state(tx, event_id, EventState.COMMENTING)
            return threads.get(tx, thread_id), work

        thread, work = await self._write(begin)
        assert thread and thread.address
        await comments.post(self._services, thread.address, work.text)
        detail = f"commented on {thread.address.chat}#{thread.address.thread}"
        await self._write(lambda tx: events.set_state(tx, event_id, EventState.DONE, detail))

    async def _fail(self, event_id: int, name: str, cause: Text) -> None:
        await self._write(lambda tx: self._intake.fail(tx, event_id, name, cause))

    async def _read(self, work: Callable[[Tx], T]) -> T:
        return await retry_storage(partial(self._services.db.read, work))

    async def _write(self, work: Callable[[Tx], T]) -> T:
        return await retry_storage(partial(self._services.db.write, work))


def _merge(tx: Tx, thread: Thread) -> None:
    """Give the latest of a thread's waiting events the work of them all, and mark it as starting."""
    threads.mark_started(tx, thread.id)
    if not (waiting := events.latest_waiting(tx, thread.route, thread.id, MAX_MERGED_TEXTS)):
        return
    event_id, latest = waiting[-1]
    count = 1 + events.merge_into(tx, thread.route, thread.id, event_id)
    texts = list(dict.fromkeys(work.text for _, work in reversed(waiting)))  # each once, the latest first
    is_complete = count == len(waiting)
    while sum(map(len, texts)) > MAX_MERGED_LENGTH:
        texts.pop()
        is_complete = False
    parts = reversed(texts if is_complete else [*texts, "[Earlier events are left out]"])
    events.set_work(tx, event_id, EventState.STARTING, Work("\n\n".join(parts), latest.title, count))


def _record_card(tx: Tx, thread: Thread, event_id: int, card: str) -> None:
    threads.set_card(tx, thread.id, card)
    events.set_state(tx, event_id, EventState.DONE, f"added to card {card}" if card == thread.card else f"card {card}")
