"""Stores each event once, then deals with it in its conversation's order."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from core.chat import access, dispatch, inbox_rows, messages, pairing, routing
from core.chat.adapter import Receipt, serves
from core.chat.flooding import Floodgate
from core.chat.visit import InboxState, Visit
from core.chat.vocabulary import Incoming, Post, Pressed, Said
from core.delivery.outbox import Outbox, failure_slot
from core.refusal import UNFORESEEN, Refusal
from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import Tasks, persistently
from core.text import Phrase, Text

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1  # how long a command and its neighbours wait for each other, and a press for its outcome


class Inbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        self._floodgate = Floodgate()
        # The newest command and the newest message of each conversation, while they are being dealt with.
        self._newest: WeakValueDictionary[tuple[str, bool], asyncio.Task[None]] = WeakValueDictionary()
        self._presses: dict[int, asyncio.Future[Text]] = {}

    async def accept(self, event: Incoming) -> Receipt:
        self._services.refresh_settings()
        if not routing.is_heard(self._services.profile.settings.platform(event.to.platform), event):
            return Receipt(admitted=False)
        stored = await persistently(partial(self._services.db.write, partial(self._store, event=event)))
        if isinstance(stored, Receipt):
            return stored
        return self._receipt(event, await self._outcome_of_press(stored) if isinstance(event, Pressed) else "")

    async def recover(self) -> None:
        """Take up what an earlier process stored. Call it before any adapter listens."""
        for visit, state in await self._services.db.read(inbox_rows.list_pending):
            if not serves(self._services.adapters.get(visit.to.platform), visit.to):
                continue
            if state is InboxState.BEGUN:
                cause = Phrase("The gateway stopped during that command, so it may not have finished.")
                await self._report(visit, cause)
            else:
                self._start(visit, begun=False)

    async def drain(self) -> None:
        await self._tasks.finished()

    async def close(self) -> None:
        await self._tasks.cancel()

    def _store(self, tx: Tx, event: Incoming) -> Visit | Receipt:
        """A receipt means that there is nothing more to do."""
        settings, to = self._services.profile.settings, event.to
        addressed = routing.is_addressed(tx, settings.platform(to.platform), event)
        if not (addressed or (isinstance(event, Said) and event.album)):
            return Receipt(admitted=False)
        if (caller := access.admit(tx, settings, event)) is None:
            return self._meet_stranger(tx, event)
        conversation = routing.conversation_of(settings, event)
        is_next = not inbox_rows.has_pending(tx, conversation.key)
        row_id = inbox_rows.insert(tx, event, conversation.key)
        if row_id is None:
            return Receipt(admitted=True)
        event = replace(event, to=replace(to, person=conversation.person))
        visit = Visit(row_id, event, caller, conversation.key, addressed)
        if addressed and (objection := self._floodgate.objection(settings.message_limits, visit)) is not None:
            return self._turn_away(tx, visit, objection)
        return self._take(tx, visit, is_next)

    def _take(self, tx: Tx, visit: Visit, is_next: bool) -> Visit | Receipt:
        """With nothing ahead of it, an event's next step shares this commit."""
        is_command = routing.command_line(visit.event) is not None
        if visit.to.direct or (visit.to.thread and visit.addressed and not is_command):
            visit.session(tx)  # the bot has now joined this thread, or knows where to reach this person
        if is_next and not is_command and messages.take_at_once(self._services, tx, visit):
            return Receipt(admitted=True)
        inbox_rows.save_body(tx, visit, self._services.secrets)
        begun = is_next and is_command
        if begun:
            inbox_rows.mark_begun(tx, visit)
        tx.after_commit(partial(self._start, visit, begun=begun))
        return visit

    def _meet_stranger(self, tx: Tx, event: Incoming) -> Receipt:
        if isinstance(event, Pressed):
            return self._receipt(event, Phrase("You cannot use this bot."), admitted=False)
        if access.offers_pairing(self._services.profile.settings, event) and (greeting := pairing.greet(tx, event)):
            self._services.get(Outbox).put(tx, replace(event.to, token=""), Post(greeting))
        return Receipt(admitted=False)

    def _turn_away(self, tx: Tx, visit: Visit, objection: Text) -> Receipt:
        visit.settle(tx)
        if isinstance(visit.event, Pressed):
            return self._receipt(visit.event, objection)
        if objection:
            self._services.get(Outbox).put(tx, visit.to, Post(objection))
        return Receipt(admitted=bool(objection))

    def _receipt(self, event: Incoming, notice: Text, *, admitted: bool = True) -> Receipt:
        return Receipt(
            admitted, self._services.get(Outbox).wording(event.to.platform).styled(notice).text if notice else ""
        )

    def _start(self, visit: Visit, *, begun: bool) -> None:
        line = routing.command_line(visit.event)
        command, message = (self._newest.get((visit.conversation, is_command)) for is_command in (True, False))

        is_part = not line and isinstance(visit.event, Said) and visit.event.album  # perhaps of that command's album
        waits = (command, None if is_part else PATIENCE_SECONDS), (message, PATIENCE_SECONDS if line else None)

        async def in_turn() -> None:
            for before, patience in waits:
                if before and not before.done():
                    await asyncio.wait([before], timeout=patience)
            await self._deal_with(visit, line, begun)

        self._newest[visit.conversation, line is not None] = self._tasks.start(in_turn())

    async def _deal_with(self, visit: Visit, line: str | None, begun: bool) -> None:
        try:
            if line is None:
                await messages.take(self._services, visit)
            elif begun or await self._services.db.write(partial(inbox_rows.mark_begun, visit=visit)):
                whole = await messages.with_its_album(self._services, visit) or visit
                await dispatch.run_command(self._services, whole, routing.command_line(whole.event) or line)
        except Refusal as refusal:
            await self._report(visit, refusal.text)
        except Exception:
            log.exception("An event from %s could not be dealt with", visit.to.platform)
            await self._report(visit, UNFORESEEN)
        finally:
            self._tell_presser(visit, "")

    async def _outcome_of_press(self, visit: Visit) -> Text:
        outcome = self._presses[visit.id] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([outcome], timeout=PATIENCE_SECONDS)
        finally:
            self._presses.pop(visit.id, None)
        return outcome.result() if outcome.done() else ""

    def _tell_presser(self, visit: Visit, notice: Text) -> bool:
        if outcome := self._presses.pop(visit.id, None):
            outcome.set_result(notice)
        return outcome is not None

    async def _report(self, visit: Visit, cause: Text) -> None:
        def report(tx: Tx) -> None:
            self._services.get(Outbox).put(tx, visit.to, Post(cause), slot=failure_slot())
            visit.settle(tx)

        work: Callable[[Tx], object] = visit.settle if self._tell_presser(visit, cause) else report
        await persistently(partial(self._services.db.write, work))
