"""Stores each event once, then deals with it in its conversation's order."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.text import Phrase, Text
from core.chat import dispatch, messages
from core.chat.message_limits import MessageLimiter
from core.delivery.outbox import Outbox, new_failure_slot
from core.platforms.adapter import Receipt, can_deliver
from core.platforms.types import ButtonPress, IncomingEvent, IncomingMessage, Post
from core.services import Services
from core.sessions import authorization, inbox_rows, pairing, routing
from core.sessions.admins import refresh_settings
from core.sessions.inbox_event import InboxEvent, InboxState
from core.storage.sqlite import Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 1  # how long a command and its neighbours wait for each other, and a press for its outcome


class Inbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self._limiter = MessageLimiter()
        # The newest command and the newest message of each conversation, while they are being dealt with.
        self._latest_tasks: WeakValueDictionary[tuple[str, bool], asyncio.Task[None]] = WeakValueDictionary()
        self._press_outcomes: dict[int, asyncio.Future[Text]] = {}

    async def accept(self, event: IncomingEvent) -> Receipt:
        refresh_settings(self._services)
        if not routing.is_allowed_channel(self._services.profile.settings.platform(event.to.platform), event):
            return Receipt(admitted=False)
        stored = await retry_storage(partial(self._services.db.write, partial(self._store, event=event)))
        if isinstance(stored, Receipt):
            return stored
        return self._receipt(
            event, await self._wait_for_press_outcome(stored) if isinstance(event, ButtonPress) else ""
        )

    async def recover(self) -> None:
        """Take up what an earlier process stored. Call it before any adapter listens."""
        for inbox_event, state in await self._services.db.read(inbox_rows.list_pending):
            if not can_deliver(self._services.adapters.get(inbox_event.to.platform), inbox_event.to):
                continue
            if state is InboxState.BEGUN:
                cause = Phrase("The gateway stopped during that command, so it may not have finished.")
                await self._report_failure(inbox_event, cause)
            else:
                self._start(inbox_event, begun=False)

    async def drain(self) -> None:
        await self._tasks.join()

    async def close(self) -> None:
        await self._tasks.cancel()

    def _store(self, tx: Tx, event: IncomingEvent) -> InboxEvent | Receipt:
        """A receipt means that there is nothing more to do."""
        settings, to = self._services.profile.settings, event.to
        addressed = routing.is_addressed(tx, settings.platform(to.platform), event)
        if not (addressed or (isinstance(event, IncomingMessage) and event.album)):
            return Receipt(admitted=False)
        if (caller := authorization.authorize(tx, settings, event)) is None:
            return self._handle_unauthorized(tx, event)
        conversation = routing.conversation_of(settings, event)
        is_next = not inbox_rows.has_pending(tx, conversation.key)
        row_id = inbox_rows.insert(tx, event, conversation.key)
        if row_id is None:
            return Receipt(admitted=True)
        event = replace(event, to=replace(to, person=conversation.person))
        inbox_event = InboxEvent(row_id, event, caller, conversation.key, addressed)
        if addressed and (objection := self._limiter.check(settings.message_limits, inbox_event)) is not None:
            return self._reject(tx, inbox_event, objection)
        return self._schedule(tx, inbox_event, is_next)

    def _schedule(self, tx: Tx, inbox_event: InboxEvent, is_next: bool) -> InboxEvent | Receipt:
        """With nothing ahead of it, an event's next step shares this commit."""
        is_command = routing.command_line(inbox_event.event) is not None
        if inbox_event.to.direct or (inbox_event.to.thread and inbox_event.addressed and not is_command):
            inbox_event.session(tx)  # the bot has now joined this thread, or knows where to reach this person
        if is_next and not is_command and messages.handle_if_plain_text(self._services, tx, inbox_event):
            return Receipt(admitted=True)
        inbox_rows.save_body(tx, inbox_event, self._services.secrets)
        begun = is_next and is_command
        if begun:
            inbox_rows.mark_begun(tx, inbox_event)
        tx.after_commit(partial(self._start, inbox_event, begun=begun))
        return inbox_event

    def _handle_unauthorized(self, tx: Tx, event: IncomingEvent) -> Receipt:
        if isinstance(event, ButtonPress):
            return self._receipt(event, Phrase("You cannot use this bot."), admitted=False)
        if authorization.offers_pairing(self._services.profile.settings, event) and (
            greeting := pairing.request_pairing(tx, event)
        ):
            self._services.get(Outbox).put(tx, replace(event.to, token=""), Post(greeting))
        return Receipt(admitted=False)

    def _reject(self, tx: Tx, inbox_event: InboxEvent, reason: Text) -> Receipt:
        inbox_event.mark_done(tx)
        if isinstance(inbox_event.event, ButtonPress):
            return self._receipt(inbox_event.event, reason)
        if reason:
            self._services.get(Outbox).put(tx, inbox_event.to, Post(reason))
        return Receipt(admitted=bool(reason))

    def _receipt(self, event: IncomingEvent, notice: Text, *, admitted: bool = True) -> Receipt:
        return Receipt(
            admitted, self._services.get(Outbox).localizer(event.to.platform).render(notice).text if notice else ""
        )

    def _start(self, inbox_event: InboxEvent, *, begun: bool) -> None:
        line = routing.command_line(inbox_event.event)
        command, message = (
            self._latest_tasks.get((inbox_event.conversation, is_command)) for is_command in (True, False)
        )

        is_part = (
            not line and isinstance(inbox_event.event, IncomingMessage) and inbox_event.event.album
        )  # perhaps of that command's album
        waits = (command, None if is_part else MAX_WAIT_SECONDS), (message, MAX_WAIT_SECONDS if line else None)

        async def in_turn() -> None:
            for before, patience in waits:
                if before and not before.done():
                    await asyncio.wait([before], timeout=patience)
            await self._handle(inbox_event, line, begun)

        self._latest_tasks[inbox_event.conversation, line is not None] = self._tasks.start(in_turn())

    async def _handle(self, inbox_event: InboxEvent, line: str | None, begun: bool) -> None:
        try:
            if line is None:
                await messages.handle(self._services, inbox_event)
            elif begun or await self._services.db.write(partial(inbox_rows.mark_begun, inbox_event=inbox_event)):
                whole = await messages.collect_album(self._services, inbox_event) or inbox_event
                await dispatch.run_command(self._services, whole, routing.command_line(whole.event) or line)
        except UserError as error:
            await self._report_failure(inbox_event, error.text)
        except Exception:
            log.exception("An event from %s could not be dealt with", inbox_event.to.platform)
            await self._report_failure(inbox_event, UNEXPECTED_ERROR)
        finally:
            self._set_press_outcome(inbox_event, "")

    async def _wait_for_press_outcome(self, inbox_event: InboxEvent) -> Text:
        outcome = self._press_outcomes[inbox_event.id] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([outcome], timeout=MAX_WAIT_SECONDS)
        finally:
            self._press_outcomes.pop(inbox_event.id, None)
        return outcome.result() if outcome.done() else ""

    def _set_press_outcome(self, inbox_event: InboxEvent, notice: Text) -> bool:
        if outcome := self._press_outcomes.pop(inbox_event.id, None):
            outcome.set_result(notice)
        return outcome is not None

    async def _report_failure(self, inbox_event: InboxEvent, cause: Text) -> None:
        def report(tx: Tx) -> None:
            self._services.get(Outbox).put(tx, inbox_event.to, Post(cause), slot=new_failure_slot())
            inbox_event.mark_done(tx)

        work: Callable[[Tx], object] = inbox_event.mark_done if self._set_press_outcome(inbox_event, cause) else report
        await retry_storage(partial(self._services.db.write, work))
