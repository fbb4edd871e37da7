"""Keeps this process's workers in step with the board: one for each card that it claims, and none for any other."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from core.board import briefing, crew, dispatch, machines, planning, requests, workspaces
from core.board.briefing import Briefing
from core.board.cards import Card
from core.board.crew import Worker
from core.board.desk import DISPATCHER, Actor, Board, Desk, Stale
from core.board.dispatch import Exit, Lease, Pass, Shift
from core.board.worker import card_source, own_card
from core.chat.vocabulary import Post
from core.commands.command import CommandContext
from core.refusal import Refusal
from core.runs import rows
from core.runs.run import Ending, Outcome, State
from core.services import Services
from core.storage import portable
from core.storage.sqlite import Row, StorageFailure, Tx
from core.tasks import Tasks, persistently
from core.text import Phrase

log = logging.getLogger(__name__)

DETACHED = "dispatch-"  # starts the host name of a process that `kanban dispatch` leaves behind
_FAREWELL_SECONDS = 5


class Dispatcher:
    def __init__(
        self, services: Services, overrides: Mapping[str, object], *, takes_cards: bool = True, host: str = ""
    ) -> None:
        """`overrides` are settings of the `kanban` section."""
        self._services, self._takes_cards, self._host = services, takes_cards, host or services.host
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._store, self._source = services.board.store, card_source(services)
        self._is_resident = takes_cards and not self._host.startswith(DETACHED)
        self._tasks = Tasks()
        self._starting: set[Lease] = set()
        self._planning: set[str] = set()
        self._thorough_at = 0.0
        self._fence: asyncio.TimerHandle | None = None
        self._is_idle = False  # as of the last look

    async def serve(self) -> None:
        with self._source.doorbell.listening() as rung:
            try:
                await self._services.board.repeat(self._look, rung)
            finally:
                await self._tasks.cancel()
                with contextlib.suppress(Refusal, TimeoutError):
                    await asyncio.wait_for(self._sign_off(), _FAREWELL_SECONDS)
                self._set_fence(None)

    def shift(self, most: int | None = None) -> Shift:
        services = self._services
        settings = services.profile.settings.kanban.model_copy(update=self._overrides)
        wanted = [name.lower() for name in settings.profiles]
        profiles = [name for name in services.home.profiles() if name in wanted or not wanted]
        return Shift(self._holder, settings, services.board.lease_seconds, profiles, most=most)

    async def make_pass(self, shift: Shift) -> Pass:
        """Settle, renew and claim, and stop the workers that have lost their cards. The caller starts the new ones."""
        starting, began = set(self._starting), time.monotonic()  # first, or a worker could be in neither place
        workers, posts = await self._muster()
        live, ended = [w for w in workers if not w.has_ended], [w for w in workers if w.has_ended]
        silences = dict.fromkeys(starting, 0.0) | {worker.lease: self._silence(worker) for worker in live}
        shift = replace(shift, silences=silences, exits=[worker.exit for worker in ended])
        leases = {worker.run: worker.lease for worker in workers}
        said = [(leases[post["run"]], post["slot"], post["parcel"]) for post in posts if post["run"] in leases]
        waiting = [worker.attempt for worker in live if worker.state == State.WAITING]
        advert = self._advert(shift) if shift.thorough and self._is_resident else None

        async def work(tx: portable.Tx) -> tuple[Pass, list[requests.Answer]]:
            await requests.publish(tx, said)
            if advert is not None:
                me = (self._holder, self._services.board.machine, self._host, os.getpid())
                await machines.report(tx, *me, advert, shift.settings.dispatch_interval_seconds)
            return await dispatch.run_pass(tx, shift), await requests.answers(tx, waiting) if waiting else []

        if not (workers or self._takes_cards):
            self._is_idle = True
            return Pass()
        done, answers = await self._store.write(work)
        self._set_fence(began + shift.lease_seconds - shift.renewal if silences or done.started else None)
        lost = [w for w in live if w.lease not in done.leases and w.run not in self._source.finishing]
        await self._dismiss(lost, ended, [post["id"] for post in posts if post["run"] in leases])
        self._is_idle = not live
        for answer in answers:
            await self._deliver(answer, next(worker for worker in live if worker.lease == answer.lease))
        return done

    async def start(self, card: Card, pid: int, done: Pass) -> Path | None:
        """Returns the workspace, unless the card could not be started."""
        log.debug("Starting %s as %s", card.id, card.assignee)
        actor = replace(DISPATCHER, card=card.id, attempt=card.attempt)
        board, lease = Board(self._store, card.board, actor), (card.id, card.attempt or 0)
        try:
            path, branch = await workspaces.make(board, self._services.board.folders, card)
            told = await board.write(_spawned, path, branch, pid)
            work = await crew.prepare(self._services, told)

            def enlist(tx: Tx) -> None:
                self._source.unstarted.add(crew.enlist(self._services, tx, told.card, work, self._host))

            await self._services.db.write(enlist)
            return path
        except (Stale, StorageFailure) as error:
            log.warning("%s was not started: %s", card.id, error)  # if it is still ours, the next pass gives it back
            self._source.doorbell.ring()
        except Exception as error:
            log.warning("%s could not start: %s", card.id, error, exc_info=not isinstance(error, Refusal))
            failure = Exit(lease, "spawn_failed", self._services.secrets.mask(str(error)))
            await replace(board, actor=DISPATCHER).write(dispatch.settle, failure, self.shift().patience, done)
        finally:
            self._starting.discard(lease)
        return None

    def hand_over(self) -> None:
        """Another process looks after the workers from here on."""
        self._set_fence(None)

    def sign_of_life(self, host: str) -> Path:
        return self._services.home.runtime / f"{host}.workers"

    def clear_up_after(self, host: str) -> None:
        for path in self._services.home.runtime.glob(f"{host}.*"):
            path.unlink(missing_ok=True)

    async def _look(self) -> float:
        self._services.refresh_settings()
        takes_cards = self._takes_cards and not self._services.lifetime.ending.is_set()
        shift, now = self.shift(None if takes_cards else 0), time.monotonic()
        settings, thorough = shift.settings, now >= self._thorough_at
        planners = settings.auto_decompose_per_tick - len(self._planning) if settings.auto_decompose else 0
        done = await self.make_pass(replace(shift, thorough=thorough, planners=planners if takes_cards else 0))
        if thorough:
            self._thorough_at = now + settings.dispatch_interval_seconds
        for card in done.started:
            self._starting.add((card.id, card.attempt or 0))
            self._tasks.start(self.start(card, os.getpid(), done))
        for card in done.to_plan:
            self._planning.add(card.id)
            self._tasks.start(self._plan(card))
        if self._is_idle and self._host.startswith(DETACHED):
            self._services.lifetime.end()
        return max(0.01, min(done.due_in, self._thorough_at - time.monotonic()))

    async def _muster(self) -> tuple[list[Worker], list[Row]]:
        """Our workers, with those of any detached process that died, and what they have to say."""

        def read(tx: Tx) -> tuple[list[Worker], list[Row]]:
            return crew.everyone(tx), tx.all("SELECT * FROM card_posts ORDER BY id")

        workers, posts = await self._services.db.read(read)
        detached = {w.host for w in workers if w.host != self._host and w.host.startswith(DETACHED)}
        dead = {host for host in detached if not machines.is_held(self.sign_of_life(host))}
        if orphans := [worker for worker in workers if worker.host in dead and not worker.has_ended]:
            died = Ending(Outcome.FAILED, cause=Phrase("The worker's process died."))
            await self._services.db.write(lambda tx: [self._services.runner.end(tx, w.run, died) for w in orphans])
            workers, posts = await self._services.db.read(read)
        for host in dead:
            self.clear_up_after(host)
        return [worker for worker in workers if worker.host in (self._host, *dead)], posts

    async def _dismiss(self, lost: Sequence[Worker], ended: Sequence[Worker], published: Sequence[int]) -> None:
        def write(tx: Tx) -> None:
            for post in published:
                tx.run("DELETE FROM card_posts WHERE id = ?", post)
            for worker in (*lost, *ended):
                self._services.runner.stop(tx, worker.session)  # its subagents too
            for worker in ended:
                tx.run("DELETE FROM card_workers WHERE run = ?", worker.run)

        if lost or ended or published:
            await self._services.db.write(write)
            await asyncio.gather(*(self._services.terminals.stop(worker.session) for worker in (*lost, *ended)))
        for worker in ended:
            self._source.active_at.pop(worker.run, None)
            self._source.unstarted.discard(worker.run)
            self._source.finishing.discard(worker.run)

    async def _deliver(self, answer: requests.Answer, worker: Worker) -> None:
        try:
            await self._services.commands.from_line(answer.line).run(CommandContext(self._services, answer.caller))
        except Refusal as refusal:
            post = Post(refusal.text)
            await self._store.write(partial(requests.reopen, request=answer.request))
            await self._services.db.write(
                lambda tx: (run := rows.get(tx, worker.run)) and self._source.tell(tx, run, post)
            )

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
        """A planned stop gives the cards back. One that waits for an approval is kept, so that its buttons work."""

        def stop(tx: Tx) -> None:
            for worker in crew.everyone(tx):
                if worker.host == self._host and worker.state not in (State.WAITING, State.ENDED):
                    if worker.state != State.QUEUED:
                        crew.keep_session(tx, worker)
                    self._services.runner.stop(tx, worker.session)

        self._starting.clear()
        await self._services.db.write(stop)
        await self.make_pass(self.shift(most=0))
        if self._is_resident:
            await self._store.write(partial(machines.sign_off, holder=self._holder))

    def _set_fence(self, at: float | None) -> None:
        """Past this time, without another pass, our leases may have run out and the cards be someone else's."""

        def stop_everyone(tx: Tx) -> None:
            for worker in crew.everyone(tx):
                if worker.host == self._host and self._services.runner.stop(tx, worker.session):
                    log.warning("Stopped the worker on %s, whose claim could not be renewed.", worker.card)

        if self._fence:
            self._fence.cancel()
        fire = lambda: self._tasks.start(self._services.db.write(stop_everyone))  # noqa: E731
        self._fence = None if at is None else asyncio.get_running_loop().call_later(at - time.monotonic(), fire)

    def _silence(self, worker: Worker) -> float:
        now = time.monotonic()
        if worker.state != State.RUNNING:
            self._source.active_at[worker.run] = now
        return now - self._source.active_at.setdefault(worker.run, now)

    def _advert(self, shift: Shift) -> dict[str, str]:
        return {name: text for name, text in self._services.board.descriptions().items() if name in shift.profiles}

    @cached_property
    def _holder(self) -> str:
        """The same after a restart, and different in every home, even on machines with one name."""
        path = self._services.home.runtime / f"{self._host.partition('-')[0]}.holder"
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(os.urandom(4).hex())
        return f"{self._services.board.machine}:{self._host}:{path.read_text()}"


async def _spawned(desk: Desk, workspace: Path, branch: str | None, pid: int) -> Briefing:
    card = await own_card(desk)
    await desk.change(card, workspace_path=str(workspace), branch_name=branch)
    await desk.tx.all("UPDATE attempts SET worker_pid = $2 WHERE id = $1", card.attempt, pid)
    await desk.note(card, "spawned", {"pid": pid}, card.attempt)
    return await briefing.gather(replace(desk, actor=Actor.behind(card, desk.actor.name)), card)


async def _unplanned(desk: Desk, card_id: str, cause: str) -> None:
    for card in await desk.cards("id = $1 AND status = 'triage' FOR UPDATE", card_id):
        await desk.change(card, reason=cause)
        await desk.note(card, "decompose_failed", {"error": cause})
