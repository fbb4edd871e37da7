"""Stores each event once, then deals with it in its conversation's order."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from core.chat import access, dispatch, routing
from core.chat.adapter import Receipt
from core.chat.messages import take_message
from core.chat.visit import Visit
from core.chat.vocabulary import Incoming, Post, Pressed, Said
from core.refusal import Refusal
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx
from core.tasks import Tasks, persistently
from core.text import Phrase, Text

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1  # how long a command and its neighbours wait for each other, and a press for its outcome


class Inbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = Tasks()
        # The newest command and the newest message of each conversation, while they are being dealt with.
        self._newest: WeakValueDictionary[tuple[str, bool], asyncio.Task[None]] = WeakValueDictionary()
        self._presses: dict[int, asyncio.Future[Text]] = {}

    async def accept(self, event: Incoming) -> Receipt:
        self._services.refresh_settings()
        admitted, visit = await persistently(partial(self._services.db.write, partial(self._store, event=event)))
        if not isinstance(event, Pressed):
            return Receipt(admitted)
        notice = (
            await self._outcome_of_press(visit) if visit else "" if admitted else Phrase("You cannot use this bot.")
        )
        return Receipt(admitted, self._services.outbox.wording(event.to.platform).styled(notice).text)

    async def recover(self) -> None:
        """Take up what an earlier process stored. Call it before any adapter listens."""
        for row in await self._services.db.all("SELECT * FROM inbox WHERE state != 'done' ORDER BY id"):
            if row["platform"] not in self._services.adapters:
                continue
            visit = records.load(Visit, row["body"])
            if row["state"] == "begun":
                cause = Phrase("The gateway stopped during that command, so it may not have finished.")
                await self._report(visit, cause)
            else:
                self._start(visit)

    async def drain(self) -> None:
        await self._tasks.finished()

    async def close(self) -> None:
        await self._tasks.cancel()

    def _store(self, tx: Tx, event: Incoming) -> tuple[bool, Visit | None]:
        settings = self._services.profile.settings
        caller = access.admit(settings, event)
        if caller is None or not routing.is_addressed(settings, event):
            return False, None
        query = "INSERT OR IGNORE INTO inbox (platform, event, state, at) VALUES (?, ?, 'stored', ?) RETURNING id"
        if (row_id := tx.value(query, event.to.platform, event.id, time.time())) is None:
            return True, None
        visit = Visit(row_id, event, caller, routing.conversation_of(settings, event))
        tx.run("UPDATE inbox SET body = ? WHERE id = ?", self._services.secrets.mask(records.dump(visit)), row_id)
        tx.after_commit(partial(self._start, visit))
        return True, visit

    def _start(self, visit: Visit) -> None:
        line = routing.command_line(visit.event)
        before = [self._newest.get((visit.conversation, is_command)) for is_command in (True, False)]
        self._newest[visit.conversation, line is not None] = self._tasks.start(self._deal_with(visit, line, *before))

    async def _deal_with(
        self, visit: Visit, line: str | None, command: asyncio.Task[None] | None, message: asyncio.Task[None] | None
    ) -> None:
        for before, patience in ((command, PATIENCE_SECONDS), (message, None if line is None else PATIENCE_SECONDS)):
            if before and not before.done():
                await asyncio.wait([before], timeout=patience)
        try:
            if line is not None:
                await dispatch.run_command(self._services, visit, line)
            elif isinstance(visit.event, Said):
                await take_message(self._services, visit, visit.event)
        except Refusal as refusal:
            await self._report(visit, refusal.text)
        except Exception:
            log.exception("An event from %s could not be dealt with", visit.to.platform)
            await self._report(visit, Phrase("Something went wrong in Talaria. The log has the details."))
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
            self._services.outbox.put(tx, visit.to, Post(cause))
            visit.settle(tx)

        work: Callable[[Tx], None] = visit.settle if self._tell_presser(visit, cause) else report
        await persistently(partial(self._services.db.write, work))
