"""Keeps this process's workers in step with the board: one for each card that it has claimed, and no others."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from core.base.discovery import import_in_thread
from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.base.host import Host, HostKind
from core.commands.command import CommandContext
from core.commands.registry import Commands
from core.kanban import machines, owners, planning
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.card import Card, EventKind
from core.kanban.cards.transaction import DISPATCHER, Board, BoardTx, LeaseLost
from core.kanban.dispatch import approval_requests, tick
from core.kanban.dispatch.launch import launch
from core.kanban.dispatch.source import CardSource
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
SHORTAGE_PAUSE_SECONDS = 10  # before a card is tried again that a full disk, or the like, kept from starting


class Dispatcher:
    """Runs ticks, and starts and stops workers according to their results."""

    def __init__(
        self, services: Services, overrides: Mapping[str, object], *, takes_cards: bool = True, host: Host | None = None
    ) -> None:
        """`overrides` replace settings of the `kanban` section.

        Without `takes_cards`, it only looks after the workers that it already has.
        """
        self._services, self._takes_cards, self._host = services, takes_cards, host or services.host
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._store, self._source = services.get(BoardService).store, services.get(CardSource)
        self.pool = WorkerPool(services, self._host)
        self._is_long_running = takes_cards and self._host.kind is not HostKind.DETACHED
        self._tasks = Tasks()
        self._starting: set[Lease] = set()
        self._checking_out: dict[Lease, asyncio.Task[Path | None]] = {}
        self._planning: set[str] = set()
        self._next_full_scan = 0.0
        self._publisher: asyncio.Task[None] | None = None
        self._owners_checked_for: Profile | None = None  # the settings that card owners were last checked against

    async def serve(self) -> None:
        """Dispatch until cancelled, then return the running cards to the queue."""
        with self._source.notifier.subscribe() as worker_changed, self._services.profiles.subscribe() as reloaded:
            try:
                await self._services.get(BoardService).repeat(self._dispatch, worker_changed, reloaded)
            finally:
                await self._tasks.cancel()
                with contextlib.suppress(UserError, TimeoutError, OSError):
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
        """End finished attempts, renew leases, claim cards, and stop the workers that have lost their cards.

        The caller starts the workers for the new claims.
        """
        # Copy `_starting` before listing the workers. In the other order, a worker that starts in between would be in
        # neither.
        starting, started_at = set(self._starting), time.monotonic()
        workers, posts = await self.pool.list_workers()
        if not (workers or self._takes_cards):
            return TickResult()
        live = {worker.lease: worker for worker in workers if not worker.has_ended}
        idle_seconds = dict.fromkeys(starting, 0.0) | {
            lease: self.pool.idle_seconds(worker) for lease, worker in live.items()
        }
        tick_input = replace(
            tick_input,
            idle_seconds=idle_seconds,
            exits={worker.lease: worker.exit for worker in workers if worker.has_ended},
        )
        waiting = [
            worker.attempt for worker in live.values() if worker.state == RunState.WAITING or worker.has_open_question
        ]
        registration = self._registration(tick_input) if tick_input.full_scan and self._is_long_running else None

        async def transaction(tx: dialect.AsyncTx) -> tuple[TickResult, list[approval_requests.ApprovalAnswer]]:
            await approval_requests.publish(tx, posts)
            if registration:
                await machines.register(tx, registration, tick_input.settings.dispatch_interval_seconds)
            result = await tick.run_tick(tx, tick_input)
            return result, await approval_requests.list_answers(tx, waiting) if waiting else []

        result, answers = await self._store.write(transaction)
        result.live_workers = len(live)
        # If no later tick renews the leases, the workers must stop before another dispatcher can claim their cards.
        deadline = started_at + tick_input.lease_seconds - tick_input.renewal_seconds
        self.pool.set_stop_deadline(deadline if idle_seconds or result.started else None)
        await self.pool.stop_workers([worker for worker in workers if worker.lease not in result.leases], posts)
        for answer in answers:
            await self._apply_answer(answer, live[answer.lease])
        return result

    async def start_worker(self, card: Card, pid: int, result: TickResult) -> Path | None:
        """Start a worker on a claimed card. Return its workspace, or None if it could not be started."""
        log.debug("Starting %s as %s", card.id, card.assignee)
        try:
            return await launch(self._services, card, self._host, pid)
        except Exception as error:
            if isinstance(error, LeaseLost) or is_host_fault(error):
                log.warning("%s was not started: %s", card.id, error)
                if not isinstance(error, LeaseLost | StorageError):
                    await asyncio.sleep(SHORTAGE_PAUSE_SECONDS)
                self._source.notifier.notify()  # if we still hold the card, the next tick requeues it
                return None
            log.warning("%s could not start: %s", card.id, error, exc_info=not isinstance(error, UserError))
            failure = WorkerExit(ExitKind.SPAWN_FAILED, self._services.secrets.mask(str(error)))
            board = Board(self._store, card.board)
            await board.write(tick.end_attempt, lease_of(card), failure, self.tick_input().retry_policy, result)
        finally:
            self._starting.discard(lease_of(card))
        return None

    async def _dispatch(self) -> float:
        """Run one tick and start the work that it claimed. Return the seconds until the next tick."""
        refresh_settings(self._services)
        takes_cards = self._takes_cards and not self._services.lifetime.stopping.is_set()
        tick_input, now = self.tick_input(None if takes_cards else 0), time.monotonic()
        settings, full_scan = tick_input.settings, now >= self._next_full_scan
        profile = self._services.profile
        if self._host.is_gateway and (full_scan or self._owners_checked_for is not profile):
            await owners.apply_role_changes(self._services)
            self._owners_checked_for = profile
        if profile.settings.repos and not (self._publisher or self._host.kind is HostKind.DETACHED):
            self._publisher = self._tasks.start(retry_storage(self._publish))
        decomposes = settings.auto_decompose and profile.settings.delegation.orchestrator_enabled
        max_to_plan = settings.auto_decompose_per_tick - len(self._planning) if decomposes else 0
        result = await self.tick(
            replace(tick_input, full_scan=full_scan, max_to_plan=max_to_plan if takes_cards else 0)
        )
        if full_scan:
            self._next_full_scan = now + settings.dispatch_interval_seconds
        self._start_workers(result)
        for card in result.to_plan:
            self._planning.add(card.id)
            self._tasks.start(self._plan(card))
        if self._host.kind is HostKind.DETACHED and not result.live_workers:
            self._services.lifetime.stop()
        return max(0.01, min(result.due_in, self._next_full_scan - time.monotonic()))

    def _start_workers(self, result: TickResult) -> None:
        """Start the claimed cards. A checkout can take minutes, so one whose lease has ended is stopped."""
        for lease in self._checking_out.keys() - result.leases:
            self._checking_out.pop(lease).cancel()
        for card in result.started:
            self._starting.add(lease_of(card))
            task = self._tasks.start(self.start_worker(card, os.getpid(), result))
            if card.repo or card.workspace_kind == "worktree":
                self._checking_out[lease_of(card)] = task

    async def _apply_answer(self, answer: approval_requests.ApprovalAnswer, worker: Worker) -> None:
        """Run the command that answers a worker's approval request. If it fails, reopen the request."""

        def notify(tx: Tx, post: Post) -> None:
            if run := rows.get(tx, worker.run):
                self._source.notify(tx, run, post)

        try:
            await (
                self._services.get(Commands).parse_line(answer.line).run(CommandContext(self._services, answer.caller))
            )
        except UserError as error:
            await self._store.write(partial(approval_requests.reopen, request=answer.request))
            await self._services.db.write(partial(notify, post=Post(error.text)))

    async def _publish(self) -> None:
        await import_in_thread("core.kanban.repositories.publisher")  # loads cryptography
        from core.kanban.repositories.publisher import Publisher

        await Publisher(self._services).serve()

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
        """Stop the workers and return their cards to the queue, for a planned stop."""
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
        """This dispatcher's name on its leases.

        It survives a restart, and differs between homes even if their machines have the same name.
        """
        path = self._services.home.runtime / f"{self._host.kind}.holder"
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(os.urandom(4).hex())
        return f"{self._services.get(BoardService).machine}:{self._host.name}:{path.read_text()}"


async def _record_planning_failure(tx: BoardTx, card_id: str, cause: str) -> None:
    for card in await tx.select_cards("id = $1 AND status = 'triage' FOR UPDATE", card_id):
        await tx.update(card, reason=cause)
        await tx.add_event(card, EventKind.DECOMPOSE_FAILED, {"error": cause})
