"""Saves the commits of finished cards, and takes each pull request's next look when it is due."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.faults import is_host_fault
from core.base.retry import backoff_delay
from core.base.text import plain_text
from core.kanban.cards import checkouts, pull_requests, rules
from core.kanban.cards.pull_requests import News
from core.kanban.cards.transaction import DISPATCHER, Board, BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.repositories import checking_out
from core.kanban.repositories.look import CardState, Look
from core.kanban.service import BoardService
from core.repos.repository import ForgeUnavailable
from core.services import Services
from core.storage import file_locks
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

MAX_PARALLEL_CARDS = 8
MAX_WAIT_SECONDS = 900
FIRST_RETRY_SECONDS = 2
FAILURES_BEFORE_NOTICE = 5  # of a forge that is unavailable, which is about half a minute
_IDLE_SHARE = 0.01  # the wait between looks is at least this part of the time since anything happened


class Publisher:
    """Any number of homes may run one for a shared board. Only the home that has a checkout can save its commits."""

    def __init__(self, services: Services) -> None:
        self._services, self._boards = services, services.get(BoardService)
        self._board = Board(self._boards.store, DEFAULT_BOARD, replace(DISPATCHER, name="pull request"))
        self._home = self._boards.home_name
        self._tasks, self._busy, self._finished = Tasks(), set[str](), asyncio.Event()

    async def serve(self) -> None:
        """Run until cancelled. A second process of this home waits until the first has ended."""
        async with file_locks.lock_file_async(self._services.home.locks / "publisher.lock", poll_seconds=5):
            try:
                # A webhook may have come while nothing was running.
                await retry_storage(partial(self._board.write, pull_requests.make_due, self._repos))
                await self._boards.repeat(self._start_due_work, self._finished)
            finally:
                await self._tasks.cancel()

    @property
    def _repos(self) -> list[str]:
        return list(self._services.profile.settings.repos)

    async def _start_due_work(self) -> float:
        """Return the seconds until more may be due."""
        await checking_out.block_stranded_cards(self._services, self._board)
        busy = set(self._busy)  # a card that finishes during the query may be in its result
        for card_id in await self._board.read(checkouts.list_completed, self._home):
            if card_id not in busy and len(self._busy) < MAX_PARALLEL_CARDS:
                self._start(self._save, card_id)
        if not (room := MAX_PARALLEL_CARDS - len(self._busy)):
            return MAX_WAIT_SECONDS
        arguments = (self._repos, self._home, list(self._busy))
        due_in = await self._board.read(pull_requests.seconds_until_due, *arguments)
        if due_in is None or due_in > 0:
            return min(due_in or MAX_WAIT_SECONDS, self._services.profile.settings.kanban.dispatch_interval_seconds)
        for card_id in await self._board.write(pull_requests.claim_due, *arguments, room):
            self._start(self._look, card_id)
        return 0.05

    def _start(self, work: Callable[[str], Awaitable[None]], card_id: str) -> None:
        async def run() -> None:
            try:
                await retry_storage(partial(work, card_id))
            finally:
                self._busy.discard(card_id)
                self._finished.set()

        self._busy.add(card_id)
        self._tasks.start(run())

    async def _save(self, card_id: str) -> None:
        try:
            await checking_out.save_commits(self._services, self._board, card_id)
        except Exception as error:
            await self._board.write(rules.refuse_commits, card_id, self._report(error, card_id))

    async def _look(self, card_id: str) -> None:
        if not (state := await self._board.read(CardState.load, card_id)):
            return
        try:
            await Look(self._services, self._board, state).run()
        except Exception as error:
            is_passing = isinstance(error, ForgeUnavailable)
            await self._board.write(self._record_failure, card_id, self._report(error, card_id), is_passing)
        else:
            await self._board.write(self._record_success, card_id)

    def _report(self, error: Exception, card_id: str) -> str:
        """Log an error, and return its text for the card. A fault of the host is raised again, to be waited out."""
        if is_host_fault(error):
            raise error
        if not isinstance(error, UserError):
            log.error("Publishing %s failed", card_id, exc_info=error)
            return plain_text(UNEXPECTED_ERROR)
        log.warning("Publishing %s failed. `kanban show` says why.", card_id)
        return self._services.secrets.mask(str(error))

    async def _record_success(self, tx: BoardTx, card_id: str) -> None:
        if state := await CardState.load(tx, card_id, lock=True):
            await pull_requests.update(tx, state.pull, failures=0, error=None)
            repo = self._services.profile.settings.repos.get(state.card.repo or "")
            when_idle = min((tx.sql.now - state.pull.changed_at) * _IDLE_SHARE, MAX_WAIT_SECONDS)
            await pull_requests.release(tx, card_id, self._home, max(repo.poll_seconds if repo else 0, when_idle))

    async def _record_failure(self, tx: BoardTx, card_id: str, cause: str, is_passing: bool) -> None:
        """Try again later, and tell the chat once for each run of failures."""
        if not (state := await CardState.load(tx, card_id, lock=True)):
            return
        pull, failures = state.pull, state.pull.failures + 1
        if pull.error is None and (failures >= FAILURES_BEFORE_NOTICE or not is_passing):
            await pull_requests.announce(tx, state.card, pull, News.FAILED, error=cause)
            await pull_requests.update(tx, pull, error=cause)
        await pull_requests.update(tx, pull, failures=failures, error=pull.error and cause)
        wait = backoff_delay(failures - 1, FIRST_RETRY_SECONDS, MAX_WAIT_SECONDS)
        await pull_requests.release(tx, card_id, self._home, wait)
