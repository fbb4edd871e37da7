"""Stores each incoming event once, then handles it in the order of its conversation."""

import asyncio
import logging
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

# How long a command and the events next to it wait for each other, and how long a button press waits for its outcome.
MAX_WAIT_SECONDS = 1


class Inbox:
    """The entry point for every event from every platform."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self._limiter = MessageLimiter()
        # The tasks that handle each conversation's latest command and latest message, by (conversation, is_command).
        self._latest_tasks: WeakValueDictionary[tuple[str, bool], asyncio.Task[None]] = WeakValueDictionary()
        self._press_outcomes: dict[int, asyncio.Future[Text]] = {}  # by the id of the inbox event

    async def accept(self, event: IncomingEvent) -> Receipt:
        """Authorize and store an event, and start handling it. The adapter may acknowledge it once this returns."""
        refresh_settings(self._services)
        if not routing.is_allowed_channel(self._services.profile.settings.platform(event.to.platform), event):
            return Receipt(admitted=False)
        stored = await retry_storage(partial(self._services.db.write, partial(self._store, event=event)))
        if isinstance(stored, Receipt):
            return stored
        notice = await self._wait_for_press_outcome(stored) if isinstance(event, ButtonPress) else ""
        return self._receipt(event, notice)

    async def recover(self) -> None:
        """Handle the events that an earlier process stored and did not finish. Call this before any adapter listens.

        A command that had begun is reported to its caller and not run again.
        """
        for inbox_event, state in await self._services.db.read(inbox_rows.list_pending):
            if not can_deliver(self._services.adapters.get(inbox_event.to.platform), inbox_event.to):
                continue
            if state is InboxState.BEGUN:
                cause = Phrase("The gateway stopped during that command, so it may not have finished.")
                await self._report_failure(inbox_event, cause)
            else:
                self._start(inbox_event, begun=False)

    async def drain(self) -> None:
        """Wait for the events that are being handled."""
        await self._tasks.join()

    async def close(self) -> None:
        await self._tasks.cancel()

    def _store(self, tx: Tx, event: IncomingEvent) -> InboxEvent | Receipt:
        """Check authorization and limits, and store the event. Returns a `Receipt` if it needs no further handling."""
        settings, to = self._services.profile.settings, event.to
        addressed = routing.is_addressed(tx, settings.platform(to.platform), event)
        if not (addressed or (isinstance(event, IncomingMessage) and event.album)):
            return Receipt(admitted=False)
        if (caller := authorization.authorize(tx, settings, event)) is None:
            return self._handle_unauthorized(tx, event)
        conversation = routing.conversation_of(settings, event)
        is_next = not inbox_rows.has_pending(tx, conversation.key)
        row_id = inbox_rows.insert(tx, event, conversation.key)
        if row_id is None:  # the platform repeated the event
            return Receipt(admitted=True)
        event = replace(event, to=replace(to, person=conversation.person, asker=caller.id))
        inbox_event = InboxEvent(row_id, event, caller, conversation.key, addressed)
        if addressed and (reason := self._limiter.check(settings.message_limits, inbox_event)) is not None:
            return self._reject(tx, inbox_event, reason)
        return self._schedule(tx, inbox_event, is_next)

    def _schedule(self, tx: Tx, inbox_event: InboxEvent, is_next: bool) -> InboxEvent | Receipt:
        """Arrange for a stored event to be handled.

        If nothing is ahead of it (`is_next`), its next step is done in this transaction, which saves a commit.
        """
        is_command = routing.command_line(inbox_event.event) is not None
        if inbox_event.to.direct or (inbox_event.to.thread and inbox_event.addressed and not is_command):
            # Having a session records that the bot has joined this thread, or where it can reach this person.
            inbox_event.session(tx)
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
        offers_pairing = authorization.offers_pairing(self._services.profile.settings, event)
        if offers_pairing and (reply := pairing.request_pairing(tx, event)):
            self._services.get(Outbox).put(tx, replace(event.to, token=""), Post(reply))
        return Receipt(admitted=False)

    def _reject(self, tx: Tx, inbox_event: InboxEvent, reason: Text) -> Receipt:
        """Drop an event that is over a limit, and tell its author the reason if there is one."""
        inbox_event.mark_done(tx)
        if isinstance(inbox_event.event, ButtonPress):
            return self._receipt(inbox_event.event, reason)
        if reason:
            self._services.get(Outbox).put(tx, inbox_event.to, Post(reason))
        return Receipt(admitted=bool(reason))

    def _receipt(self, event: IncomingEvent, notice: Text, *, admitted: bool = True) -> Receipt:
        if not notice:
            return Receipt(admitted)
        return Receipt(admitted, self._services.get(Outbox).localizer(event.to.platform).render(notice).text)

    def _start(self, inbox_event: InboxEvent, *, begun: bool) -> None:
        """Start a task that handles the event after the conversation's earlier events.

        A message waits for the previous message to finish. Every wait that involves a command has a timeout, so that
        `/stop` is not held up by a slow download, nor the conversation by a slow command.
        """
        line = routing.command_line(inbox_event.event)
        is_command = line is not None
        previous_command = self._latest_tasks.get((inbox_event.conversation, True))
        previous_message = self._latest_tasks.get((inbox_event.conversation, False))
        # A part of an album may belong to the previous command, which collects it, so it waits with no timeout.
        is_album_part = not line and isinstance(inbox_event.event, IncomingMessage) and inbox_event.event.album

        async def handle_in_order() -> None:
            if previous_command and not previous_command.done():
                await asyncio.wait([previous_command], timeout=None if is_album_part else MAX_WAIT_SECONDS)
            if previous_message and not previous_message.done():
                await asyncio.wait([previous_message], timeout=MAX_WAIT_SECONDS if line else None)
            await self._handle(inbox_event, line, begun)

        self._latest_tasks[inbox_event.conversation, is_command] = self._tasks.start(handle_in_order())

    async def _handle(self, inbox_event: InboxEvent, line: str | None, begun: bool) -> None:
        try:
            if line is None:
                await messages.handle(self._services, inbox_event)
            elif begun or await self._services.db.write(partial(inbox_rows.mark_begun, inbox_event=inbox_event)):
                merged = await messages.collect_album(self._services, inbox_event) or inbox_event
                await dispatch.run_command(self._services, merged, routing.command_line(merged.event) or line)
        except UserError as error:
            await self._report_failure(inbox_event, error.text)
        except Exception:
            log.exception("Failed to handle an event from %s", inbox_event.to.platform)
            await self._report_failure(inbox_event, UNEXPECTED_ERROR)
        finally:
            self._set_press_outcome(inbox_event, "")

    async def _wait_for_press_outcome(self, inbox_event: InboxEvent) -> Text:
        """Wait briefly for a button's command, and return its error message if it fails in that time."""
        outcome = self._press_outcomes[inbox_event.id] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([outcome], timeout=MAX_WAIT_SECONDS)
        finally:
            self._press_outcomes.pop(inbox_event.id, None)
        return outcome.result() if outcome.done() else ""

    def _set_press_outcome(self, inbox_event: InboxEvent, notice: Text) -> bool:
        """Give a notice to the button press that is waiting for this event. Returns False if none is waiting."""
        if outcome := self._press_outcomes.pop(inbox_event.id, None):
            outcome.set_result(notice)
        return outcome is not None

    async def _report_failure(self, inbox_event: InboxEvent, cause: Text) -> None:
        """Mark the event done, and tell its author why it failed: in the press's receipt, or else in a post."""
        was_told = self._set_press_outcome(inbox_event, cause)

        def report(tx: Tx) -> None:
            if not was_told:
                self._services.get(Outbox).put(tx, inbox_event.to, Post(cause), slot=new_failure_slot())
            inbox_event.mark_done(tx)

        await retry_storage(partial(self._services.db.write, report))
