"""Stores each incoming event once, then handles it in the order of its conversation."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.text import Phrase, Text
from core.chat import dispatch, edits, messages
from core.chat.backlog import Backlog
from core.chat.message_limits import Limited, MessageLimiter, check_length
from core.delivery.outbox import Outbox, new_failure_slot
from core.history import kept
from core.platforms.adapter import Receipt, can_deliver
from core.platforms.incoming import ButtonPress, IncomingEvent, IncomingMessage
from core.platforms.types import Caller, Post
from core.runs.runner import CRASHED_TOO_OFTEN, MAX_CRASHES
from core.services import Services
from core.sessions import authorization, inbox_rows, pairing, routing
from core.sessions.admins import refresh_settings
from core.sessions.inbox_event import InboxEvent, InboxState
from core.storage.sqlite import StorageError, Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

# How long a command and the events next to it wait for each other, and how long a button press waits for its outcome.
MAX_WAIT_SECONDS = 1


class EventRouter(Protocol):
    """How webhooks, which are in a higher layer, take part in the routing of chat messages."""

    def take_alert(self, tx: Tx, message: IncomingMessage) -> bool:
        """Offer another bot's message to the routes that watch its room. Returns whether one took it."""

    def find_conversation(self, tx: Tx, event: IncomingEvent) -> tuple[IncomingEvent, str] | None:
        """If the event answers a webhook's run, return it as it is to be handled, and that run's conversation."""


class Inbox:
    """The entry point for every event from every platform."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.event_router: EventRouter | None = None  # set by the gateway
        self._tasks = Tasks()
        self._limiter = MessageLimiter(services)
        self._backlog_task = Tasks()  # apart from the others, which `drain` waits for
        self._handling: set[int] = set()  # the ids of the events that have an attempt under way
        # The tasks that handle each conversation's latest command and latest message, by (conversation, is_command).
        self._latest_tasks: WeakValueDictionary[tuple[str, bool], asyncio.Task[None]] = WeakValueDictionary()
        self._press_outcomes: dict[int, asyncio.Future[Text]] = {}  # by the id of the inbox event

    async def accept(self, event: IncomingEvent) -> Receipt:
        """Authorize and store an event, and start handling it. The adapter may acknowledge it once this returns."""
        refresh_settings(self._services)
        if not routing.is_allowed_channel(self._services.profile.settings.platform(event.to.platform), event):
            return _ignore(event, "the settings exclude this channel or topic")
        stored = await retry_storage(partial(self._services.db.write, partial(self._store, event=event)))
        if isinstance(stored, Receipt):
            return stored
        notice = await self._wait_for_press_outcome(stored) if isinstance(event, ButtonPress) else ""
        return self._receipt(event, notice)

    async def recover(self) -> None:
        """Handle the events that an earlier process stored and did not finish. Call this before any adapter listens.

        A command that had begun is reported to its caller and not run again. So is a message during whose
        handling the process has crashed too often.
        """
        for inbox_event, state, attempts in await self._services.db.read(inbox_rows.list_interrupted):
            if not can_deliver(self._services.adapters.get(inbox_event.to.platform), inbox_event.to):
                continue
            if state is InboxState.BEGUN:
                cause = Phrase("The gateway stopped during that command, so it may not have finished.")
                await self._report_failure(inbox_event, cause)
            elif attempts >= MAX_CRASHES:
                log.error("Inbox event %d is set aside after %d crashes", inbox_event.id, attempts)
                await self._report_failure(inbox_event, CRASHED_TOO_OFTEN)
            else:
                self._start(inbox_event, begun=False)
        self._backlog_task.start(Backlog(self._services, partial(self._start, begun=False)).serve())

    async def drain(self) -> None:
        """Wait for the events that are being handled."""
        await self._tasks.join()

    async def close(self) -> None:
        await self._backlog_task.cancel()
        interrupted = set(self._handling)
        await self._tasks.cancel()
        if interrupted:
            with contextlib.suppress(StorageError):
                await self._services.db.write(partial(inbox_rows.forgive_attempts, row_ids=interrupted))

    def _store(self, tx: Tx, event: IncomingEvent) -> InboxEvent | Receipt:
        """Check authorization and limits, and store the event. Returns a `Receipt` if it needs no further handling."""
        settings, to = self._services.profile.settings, event.to
        if isinstance(event, IncomingMessage) and kept.is_on(self._services, to):
            is_admitted = authorization.authorize(tx, settings, event) is not None
            kept.add_message(self._services, tx, event, is_admitted=is_admitted)
        if self._is_taken_as_alert(tx, event):
            return Receipt(admitted=False)
        if isinstance(event, IncomingMessage) and event.edited_at:
            if self._apply_edit(tx, event) or not edits.starts_turn(settings.platform(to.platform), event):
                return Receipt(admitted=False)
            event = replace(event, sent_at=event.edited_at, edited_at=0)
        addressed = routing.is_addressed(tx, settings.platform(to.platform), event)
        if not (addressed or (isinstance(event, IncomingMessage) and event.album)):
            return _ignore(event, "it is not addressed to the bot")
        if (caller := authorization.authorize(tx, settings, event)) is None:
            return self._handle_unauthorized(tx, event)
        event, conversation = self._route(tx, event, caller)
        is_next = not inbox_rows.is_handling(tx, conversation)
        row_id = inbox_rows.insert(tx, event, conversation, caller.id, self._editable_length(event))
        if row_id is None:  # the platform repeated the event
            return Receipt(admitted=True)
        inbox_event = InboxEvent(row_id, event, caller, conversation, addressed)
        if addressed and (limited := self._limiter.check(tx, inbox_event)):
            return self._report_limit(tx, inbox_event, limited)
        return self._schedule(tx, inbox_event, is_next)

    def _is_taken_as_alert(self, tx: Tx, event: IncomingEvent) -> bool:
        if not (self.event_router and isinstance(event, IncomingMessage) and event.sender.bot) or event.edited_at:
            return False
        return self.event_router.take_alert(tx, event)

    def _route(self, tx: Tx, event: IncomingEvent, caller: Caller) -> tuple[IncomingEvent, str]:
        """Return the event with its asker in its address, and the key of its conversation."""
        event = replace(event, to=replace(event.to, asker=caller.id))
        if self.event_router and (found := self.event_router.find_conversation(tx, event)):
            return found
        conversation = routing.conversation_of(self._services.profile.settings, event)
        if conversation.person != event.to.person:
            event = replace(event, to=replace(event.to, person=conversation.person))
        return event, conversation.key

    def _editable_length(self, event: IncomingEvent) -> int | None:
        if isinstance(event, ButtonPress) or routing.command_line(event) is not None:
            return None
        return len(self._services.secrets.mask(event.text))

    def _apply_edit(self, tx: Tx, edit: IncomingMessage) -> bool:
        """Replace a message's text if its turn has not started. Returns False if the message is not in the inbox."""
        if (row := inbox_rows.find(tx, edit)) is None:
            return False
        settings = self._services.profile.settings
        if edits.is_editable(tx, row) and (caller := authorization.authorize(tx, settings, edit)):
            if too_long := check_length(settings.message_limits, edit, caller):
                self._services.get(Outbox).put(tx, edit.to, Post(too_long))
            else:
                edits.replace_text(self._services, tx, row, edit.text)
        return True

    def _schedule(self, tx: Tx, inbox_event: InboxEvent, is_next: bool) -> InboxEvent | Receipt:
        """Arrange for a stored event to be handled.

        If nothing is ahead of it (`is_next`), its next step is done in this transaction, which saves a commit.
        """
        is_command = routing.command_line(inbox_event.event) is not None
        if is_next and not is_command and messages.handle_if_plain_text(self._services, tx, inbox_event):
            return Receipt(admitted=True)
        if inbox_event.to.direct or (inbox_event.to.thread and inbox_event.addressed and not is_command):
            # Having a session records that the bot has joined this thread, or where it can reach this person.
            inbox_event.session(tx)
        inbox_rows.save_body(tx, inbox_event, self._services.secrets)
        begun = is_next and inbox_rows.begin(tx, inbox_event, is_command=is_command)
        tx.after_commit(partial(self._start, inbox_event, begun=begun))
        return inbox_event

    def _handle_unauthorized(self, tx: Tx, event: IncomingEvent) -> Receipt:
        _ignore(event, "its author is not admitted here")
        if isinstance(event, ButtonPress):
            return self._receipt(event, Phrase("You cannot use this bot."), admitted=False)
        offers_pairing = authorization.offers_pairing(self._services.profile.settings, event)
        if offers_pairing and (reply := pairing.request_pairing(self._services, tx, event)):
            self._services.get(Outbox).put(tx, replace(event.to, token=""), Post(reply))
        return Receipt(admitted=False)

    def _report_limit(self, tx: Tx, inbox_event: InboxEvent, limited: Limited) -> Receipt:
        """Tell the author of an event that a limit has delayed or refused, and drop one that is refused."""
        action = "delayed" if limited.is_delayed else "refused"
        log.info("A limit %s a message from %s in %s", action, inbox_event.caller.id, inbox_event.to.label)
        if not limited.is_delayed:
            inbox_event.mark_done(tx)
        if isinstance(inbox_event.event, ButtonPress):
            return self._receipt(inbox_event.event, limited.notice)
        to = limited.to or inbox_event.to
        if limited.notice:
            self._services.get(Outbox).put(tx, to, Post(limited.notice), slot=limited.slot)
        return Receipt(admitted=limited.is_delayed or (bool(limited.notice) and to == inbox_event.to))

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
        begin = partial(inbox_rows.begin, inbox_event=inbox_event, is_command=line is not None)
        self._handling.add(inbox_event.id)
        try:
            if not (begun or await retry_storage(partial(self._services.db.write, begin))):
                return
            if line is None:
                await messages.handle(self._services, inbox_event)
            else:
                merged = await messages.collect_album(self._services, inbox_event) or inbox_event
                await dispatch.run_command(self._services, merged, routing.command_line(merged.event) or line)
        except UserError as error:
            await self._report_failure(inbox_event, error.text)
        except Exception:
            log.exception("Failed to handle an event from %s", inbox_event.to.platform)
            await self._report_failure(inbox_event, UNEXPECTED_ERROR)
        finally:
            self._handling.discard(inbox_event.id)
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


def _ignore(event: IncomingEvent, reason: str) -> Receipt:
    """Log why an event gets no answer, with ids and no words. Talk that does not call the bot is logged at `debug`."""
    is_for_bot = isinstance(event, ButtonPress) or event.mentioned or event.to.direct
    author = f"{'bot' if event.sender.bot else 'user'} {event.sender.id}"
    level = logging.INFO if is_for_bot else logging.DEBUG
    log.log(level, "No answer to %s in %s: %s", author, event.to.label, reason)
    return Receipt(admitted=False)
