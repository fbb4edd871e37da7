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

from core.board import dispatch, machines, owners, planning, requests
from core.board.attempts import ExitKind
from core.board.cards import Card, EventKind
from core.board.crew import Crew, Worker
from core.board.desk import DISPATCHER, Board, Desk, Stale
from core.board.dispatch import Exit, Lease, Pass, Shift, lease_of
from core.board.launch import launch
from core.board.service import BoardService
from core.board.worker import card_source
from core.chat.vocabulary import Post
from core.commands.command import CommandContext
from core.commands.registry import Commands
from core.host import Host, HostKind
from core.refusal import Refusal
from core.runs import rows
from core.runs.run import State
from core.services import Services
from core.settings.profiles import Profile
from core.storage import portable
from core.storage.sqlite import StorageFailure, Tx
from core.tasks import Tasks, persistently

log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 5


class Dispatcher:
    def __init__(
        self, services: Services, overrides: Mapping[str, object], *, takes_cards: bool = True, host: Host | None = None
    ) -> None:
        """`overrides` are settings of the `kanban` section."""
        self._services, self._takes_cards, self._host = services, takes_cards, host or services.host
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._store, self._source = services.get(BoardService).store, card_source(services)
        self.crew = Crew(services, self._host)
        self._is_resident = takes_cards and self._host.kind is not HostKind.DETACHED
        self._tasks = Tasks()
        self._starting: set[Lease] = set()
        self._planning: set[str] = set()
        self._thorough_at = 0.0
        self._reviewed: Profile | None = None  # whose lists the cards' owners were last held against

    async def serve(self) -> None:
        with self._source.doorbell.listening() as rung:
            try:
                await self._services.get(BoardService).repeat(self._look, rung)
            finally:
                await self._tasks.cancel()
                with contextlib.suppress(Refusal, TimeoutError):
                    await asyncio.wait_for(self._sign_off(), _FAREWELL_SECONDS)
                self.crew.fence(None)

    def shift(self, most: int | None = None) -> Shift:
        services = self._services
        settings = services.profile.settings.kanban.model_copy(update=self._overrides)
        wanted = [name.lower() for name in settings.profiles]
        profiles = [name for name in services.home.profiles() if name in wanted or not wanted]
        return Shift(
            self._holder, settings, services.get(BoardService).lease_seconds, profiles, pid=os.getpid(), most=most
        )

    async def make_pass(self, shift: Shift) -> Pass:
        """Settle, renew and claim, and stop the workers that have lost their cards. The caller starts the new ones."""
        starting, began = set(self._starting), time.monotonic()  # first, or a worker could be in neither place
        workers, remarks = await self.crew.muster()
        if not (workers or self._takes_cards):
            return Pass()
        live = {worker.lease: worker for worker in workers if not worker.has_ended}
        silences = dict.fromkeys(starting, 0.0) | {lease: self.crew.silence(worker) for lease, worker in live.items()}
        shift = replace(shift, silences=silences, exits={w.lease: w.exit for w in workers if w.has_ended})
        waiting = [worker.attempt for worker in live.values() if worker.state == State.WAITING]
        advert = self._advert(shift) if shift.thorough and self._is_resident else None

        async def work(tx: portable.Tx) -> tuple[Pass, list[requests.Answer]]:
            await requests.publish(tx, remarks)
            if advert:
                await machines.report(tx, advert, shift.settings.dispatch_interval_seconds)
            return await dispatch.run_pass(tx, shift), await requests.answers(tx, waiting) if waiting else []

        done, answers = await self._store.write(work)
        done.busy = len(live)
        self.crew.fence(began + shift.lease_seconds - shift.renewal if silences or done.started else None)
        await self.crew.dismiss([worker for worker in workers if worker.lease not in done.leases], remarks)
        for answer in answers:
            await self._deliver(answer, live[answer.lease])
        return done

    async def start(self, card: Card, pid: int, done: Pass) -> Path | None:
        """Returns the workspace, unless the card could not be started."""
        log.debug("Starting %s as %s", card.id, card.assignee)
        try:
            return await launch(self._services, card, self._host, pid)
        except (Stale, StorageFailure) as error:
            log.warning("%s was not started: %s", card.id, error)  # if it is still ours, the next pass gives it back
            self._source.doorbell.ring()
        except Exception as error:
            log.warning("%s could not start: %s", card.id, error, exc_info=not isinstance(error, Refusal))
            failure = Exit(ExitKind.SPAWN_FAILED, self._services.secrets.mask(str(error)))
            board = Board(self._store, card.board)
            await board.write(dispatch.settle, lease_of(card), failure, self.shift().retries, done)
        finally:
            self._starting.discard(lease_of(card))
        return None

    async def _look(self) -> float:
        self._services.refresh_settings()
        takes_cards = self._takes_cards and not self._services.lifetime.ending.is_set()
        shift, now = self.shift(None if takes_cards else 0), time.monotonic()
        settings, thorough = shift.settings, now >= self._thorough_at
        profile = self._services.profile
        if self._host.is_gateway and (thorough or self._reviewed is not profile):
            await owners.review(self._services)
            self._reviewed = profile
        splits = settings.auto_decompose and profile.settings.delegation.orchestrator_enabled
        planners = settings.auto_decompose_per_tick - len(self._planning) if splits else 0
        done = await self.make_pass(replace(shift, thorough=thorough, planners=planners if takes_cards else 0))
        if thorough:
            self._thorough_at = now + settings.dispatch_interval_seconds
        for card in done.started:
            self._starting.add(lease_of(card))
            self._tasks.start(self.start(card, os.getpid(), done))
        for card in done.to_plan:
            self._planning.add(card.id)
            self._tasks.start(self._plan(card))
        if self._host.kind is HostKind.DETACHED and not done.busy:
            self._services.lifetime.end()
        return max(0.01, min(done.due_in, self._thorough_at - time.monotonic()))

    async def _deliver(self, answer: requests.Answer, worker: Worker) -> None:
        def tell(tx: Tx, post: Post) -> None:
            if run := rows.get(tx, worker.run):
                self._source.tell(tx, run, post)

        try:
            await self._services.get(Commands).from_line(answer.line).run(CommandContext(self._services, answer.caller))
        except Refusal as refusal:
            await self._store.write(partial(requests.reopen, request=answer.request))
            await self._services.db.write(partial(tell, post=Post(refusal.text)))

    async def _plan(self, card: Card) -> None:
        board = Board(self._store, card.board, replace(DISPATCHER, name="decomposer"))
        try:
            await planning.decompose(self._services, board, card.id)
        except Refusal as refusal:
            log.warning("%s stays in triage: %s", card.id, refusal)
            await persistently(partial(board.write, _unplanned, card.id, self._services.secrets.mask(str(refusal))))
        finally:
            self._planning.discard(card.id)
            self._source.doorbell.ring()

    async def _sign_off(self) -> None:
        """A planned stop gives the cards back."""
        self._starting.clear()
        await self.crew.recall()
        await self.make_pass(self.shift(most=0))
        if self._is_resident:
            await self._store.write(partial(machines.sign_off, holder=self._holder))

    def _advert(self, shift: Shift) -> machines.Advert:
        boards = self._services.get(BoardService)
        served = {name: text for name, text in boards.descriptions().items() if name in shift.profiles}
        return machines.Advert(self._holder, boards.machine, self._host.name, os.getpid(), served)

    @cached_property
    def _holder(self) -> str:
        """The same after a restart, and different in every home, even on machines with one name."""
        path = self._services.home.runtime / f"{self._host.kind}.holder"
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(os.urandom(4).hex())
        return f"{self._services.get(BoardService).machine}:{self._host.name}:{path.read_text()}"


async def _unplanned(desk: Desk, card_id: str, cause: str) -> None:
    for card in await desk.cards("id = $1 AND status = 'triage' FOR UPDATE", card_id):
        await desk.change(card, reason=cause)
        await desk.note(card, EventKind.DECOMPOSE_FAILED, {"error": cause})
