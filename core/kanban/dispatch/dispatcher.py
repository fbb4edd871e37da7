"""Keeps this process's workers in step with the board: one for each card that it claims, and none for any other."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from core.base.errors import UserError
from core.base.host import Host, HostKind
from core.commands.command import CommandContext
from core.commands.registry import Commands
from core.kanban import machines, owners, planning
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.card import Card, EventKind
from core.kanban.cards.transaction import DISPATCHER, Board, BoardTx, LeaseLost
from core.kanban.dispatch import approval_requests, tick
from core.kanban.dispatch.launch import launch
from core.kanban.dispatch.source import card_source
from core.kanban.dispatch.tick import Lease, TickInput, TickResult, WorkerExit, lease_of
from core.kanban.dispatch.worker_pool import Worker, WorkerPool
from core.kanban.service import BoardService
from core.platforms.types import Post
from core.runs import rows
from core.runs.run import RunState
from core.services import Services
from core.sessions.admins import refresh_settings
from core.settings.profiles import Profile
from core.storage import dialect
from core.storage.sqlite import StorageError, Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 5


class Dispatcher:
    def __init__(
        self, services: Services, overrides: Mapping[str, object], *, takes_cards: bool = True, host: Host | None = None
    ) -> None:
        """`overrides` are settings of the `kanban` section."""
        self._services, self._takes_cards, self._host = services, takes_cards, host or services.host
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._store, self._source = services.get(BoardService).store, card_source(services)
        self.pool = WorkerPool(services, self._host)
        self._is_long_running = takes_cards and self._host.kind is not HostKind.DETACHED
        self._tasks = Tasks()
        self._starting: set[Lease] = set()
        self._planning: set[str] = set()
        self._next_full_scan = 0.0
        self._owners_checked_for: Profile | None = None  # whose lists the cards' owners were last held against

    async def serve(self) -> None:
        with self._source.notifier.subscribe() as rung:
            try:
                await self._services.get(BoardService).repeat(self._dispatch, rung)
            finally:
                await self._tasks.cancel()
                with contextlib.suppress(UserError, TimeoutError):
                    await asyncio.wait_for(self._shut_down(), _SHUTDOWN_SECONDS)
                self.pool.set_stop_deadline(None)

    def tick_input(self, max_starts: int | None = None) -> TickInput:
        services = self._services
        settings = services.profile.settings.kanban.model_copy(update=self._overrides)
        wanted = [name.lower() for name in settings.profiles]
        profiles = [name for name in services.home.profiles() if name in wanted or not wanted]
        return TickInput(
            self._holder,
            settings,
            services.get(BoardService).lease_seconds,
            profiles,
            pid=os.getpid(),
            max_starts=max_starts,
        )

    async def tick(self, tick_input: TickInput) -> TickResult:
        """Settle, renew and claim, and stop the workers that have lost their cards. The caller starts the new ones."""
        starting, began = set(self._starting), time.monotonic()  # first, or a worker could be in neither place
        workers, remarks = await self.pool.list_workers()
        if not (workers or self._takes_cards):
            return TickResult()
        live = {worker.lease: worker for worker in workers if not worker.has_ended}
        silences = dict.fromkeys(starting, 0.0) | {
            lease: self.pool.idle_seconds(worker) for lease, worker in live.items()
        }
        tick_input = replace(tick_input, idle_seconds=silences, exits={w.lease: w.exit for w in workers if w.has_ended})
        waiting = [worker.attempt for worker in live.values() if worker.state == RunState.WAITING]
        advert = self._registration(tick_input) if tick_input.full_scan and self._is_long_running else None

        async def work(tx: dialect.AsyncTx) -> tuple[TickResult, list[approval_requests.ApprovalAnswer]]:
            await approval_requests.publish(tx, remarks)
            if advert:
                await machines.register(tx, advert, tick_input.settings.dispatch_interval_seconds)
            return await tick.run_tick(tx, tick_input), await approval_requests.list_answers(
                tx, waiting
            ) if waiting else []

        done, answers = await self._store.write(work)
        done.live_workers = len(live)
        self.pool.set_stop_deadline(
            began + tick_input.lease_seconds - tick_input.renewal_seconds if silences or done.started else None
        )
        await self.pool.stop_workers([worker for worker in workers if worker.lease not in done.leases], remarks)
        for answer in answers:
            await self._apply_answer(answer, live[answer.lease])
        return done

    async def start_worker(self, card: Card, pid: int, done: TickResult) -> Path | None:
        """Returns the workspace, unless the card could not be started."""
        log.debug("Starting %s as %s", card.id, card.assignee)
        try:
            return await launch(self._services, card, self._host, pid)
        except (LeaseLost, StorageError) as error:
            log.warning("%s was not started: %s", card.id, error)  # if it is still ours, the next pass gives it back
            self._source.notifier.notify()
        except Exception as error:
            log.warning("%s could not start: %s", card.id, error, exc_info=not isinstance(error, UserError))
            failure = WorkerExit(ExitKind.SPAWN_FAILED, self._services.secrets.mask(str(error)))
            board = Board(self._store, card.board)
            await board.write(tick.end_attempt, lease_of(card), failure, self.tick_input().retry_policy, done)
        finally:
            self._starting.discard(lease_of(card))
        return None

    async def _dispatch(self) -> float:
        refresh_settings(self._services)
        takes_cards = self._takes_cards and not self._services.lifetime.stopping.is_set()
        tick_input, now = self.tick_input(None if takes_cards else 0), time.monotonic()
        settings, thorough = tick_input.settings, now >= self._next_full_scan
        profile = self._services.profile
        if self._host.is_gateway and (thorough or self._owners_checked_for is not profile):
            await owners.apply_role_changes(self._services)
            self._owners_checked_for = profile
        splits = settings.auto_decompose and profile.settings.delegation.orchestrator_enabled
        planners = settings.auto_decompose_per_tick - len(self._planning) if splits else 0
        done = await self.tick(replace(tick_input, full_scan=thorough, max_to_plan=planners if takes_cards else 0))
        if thorough:
            self._next_full_scan = now + settings.dispatch_interval_seconds
        for card in done.started:
            self._starting.add(lease_of(card))
            self._tasks.start(self.start_worker(card, os.getpid(), done))
        for card in done.to_plan:
            self._planning.add(card.id)
            self._tasks.start(self._plan(card))
        if self._host.kind is HostKind.DETACHED and not done.live_workers:
            self._services.lifetime.stop()
        return max(0.01, min(done.due_in, self._next_full_scan - time.monotonic()))

    async def _apply_answer(self, answer: approval_requests.ApprovalAnswer, worker: Worker) -> None:
        def tell(tx: Tx, post: Post) -> None:
            if run := rows.get(tx, worker.run):
                self._source.notify(tx, run, post)

        try:
            await (
                self._services.get(Commands).parse_line(answer.line).run(CommandContext(self._services, answer.caller))
            )
        except UserError as error:
            await self._store.write(partial(approval_requests.reopen, request=answer.request))
            await self._services.db.write(partial(tell, post=Post(error.text)))

    async def _plan(self, card: Card) -> None:
        board = Board(self._store, card.board, replace(DISPATCHER, name="decomposer"))
        try:
            await planning.decompose(self._services, board, card.id)
        except UserError as error:
            log.warning("%s stays in triage: %s", card.id, error)
            await retry_storage(
                partial(board.write, _record_planning_failure, card.id, self._services.secrets.mask(str(error)))
            )
        finally:
            self._planning.discard(card.id)
            self._source.notifier.notify()

    async def _shut_down(self) -> None:
        """A planned stop gives the cards back."""
        self._starting.clear()
        await self.pool.stop_all()
        await self.tick(self.tick_input(max_starts=0))
        if self._is_long_running:
            await self._store.write(partial(machines.mark_stopped, holder=self._holder))

    def _registration(self, tick_input: TickInput) -> machines.Registration:
        boards = self._services.get(BoardService)
        served = {name: text for name, text in boards.local_profiles().items() if name in tick_input.profiles}
        return machines.Registration(self._holder, boards.machine, self._host.name, os.getpid(), served)

    @cached_property
    def _holder(self) -> str:
        """The same after a restart, and different in every home, even on machines with one name."""
        path = self._services.home.runtime / f"{self._host.kind}.holder"
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(os.urandom(4).hex())
        return f"{self._services.get(BoardService).machine}:{self._host.name}:{path.read_text()}"


async def _record_planning_failure(tx: BoardTx, card_id: str, cause: str) -> None:
    for card in await tx.select_cards("id = $1 AND status = 'triage' FOR UPDATE", card_id):
        await tx.update(card, reason=cause)
        await tx.add_event(card, EventKind.DECOMPOSE_FAILED, {"error": cause})
