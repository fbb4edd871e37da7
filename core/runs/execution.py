"""One stretch of a run: everything that the loop and its tools need to know, and their one way to write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.models.model import Delta, Model, ModelChoice, Payer
from core.platforms.types import Caller
from core.runs import rows
from core.runs.idle_timeout import IdleTimeout
from core.runs.observer import RunObserver
from core.runs.run import Run, RunEnded, RunSpec, RunState
from core.services import Services
from core.sessions import sessions, transcript
from core.sessions.admins import refresh_settings
from core.sessions.sessions import Session
from core.sessions.transcript import Entry
from core.settings.profiles import Profile
from core.storage.sqlite import Tx

T = TypeVar("T")


@dataclass
class Execution:
    services: Services
    run: Run
    profile: Profile
    session: Session
    payer: Payer
    entries: list[Entry]
    transcript_version: int | None  # of the transcript that `entries` was read from
    step: int  # model answers so far in this run
    is_fresh: bool = False  # it has only just been read, and nothing was queued behind it
    observer: RunObserver = field(default_factory=RunObserver)
    idle_timeout: IdleTimeout = field(default_factory=IdleTimeout)

    @classmethod
    async def load(cls, services: Services, run: Run) -> Execution:
        refresh_settings(services)
        profile, spec = services.profiles.get(run.spec.profile or services.home.profile), run.spec

        def read(tx: Tx) -> Execution:
            root = (rows.get(tx, run.root) if run.root else None) or run
            payer = Payer(spec.caller.id, root.session, root.id, root.spec.source, root.spec.about, root.spec.attended)
            session, entries = sessions.get(tx, run.session), transcript.load(tx, run.session)
            edition, is_alone = transcript.context_version(tx, run.session), len(rows.list_open(tx, run.session)) == 1
            return cls(services, run, profile, session, payer, entries, edition, run.step, is_fresh=is_alone)

        return await services.db.read(read)

    @property
    def spec(self) -> RunSpec:
        return self.run.spec

    @property
    def caller(self) -> Caller:
        return self.run.spec.caller

    @property
    def choice(self) -> ModelChoice:
        """The run's own choice of model, else the session's."""
        own, usual = self.spec.model, self.session.choice
        return replace(own if own.model or own.provider else usual, effort=own.effort or usual.effort)

    @property
    def model(self) -> Model:
        return self.services.get(ModelFactory).choose(self.profile, self.choice)

    @property
    def is_private(self) -> bool:
        """Only the caller will read what comes of it."""
        return self.session.direct and (self.spec.origin is None or self.spec.origin.direct)

    def on_delta(self, delta: Delta) -> None:
        self.idle_timeout.reset()
        self.observer.on_delta(delta)

    async def write(self, work: Callable[[Tx], T]) -> T:
        """Nothing is written once the run has been stopped."""

        def if_running(tx: Tx) -> list[T]:
            return (
                [work(tx)] if tx.value("SELECT state FROM runs WHERE id = ?", self.run.id) == RunState.RUNNING else []
            )

        self.idle_timeout.reset()
        self.is_fresh = False
        for result in await self.services.db.write(if_running):
            return result
        raise RunEnded

    def append(self, tx: Tx, entry: Entry) -> None:
        stored = transcript.append(tx, self.session.id, self.run.id, entry, self.services.secrets)
        tx.after_commit(lambda: self.entries.append(stored))

    async def record(self, entry: Entry) -> None:
        await self.write(lambda tx: self.append(tx, entry))

    async def record_interim_message(self, answer: Assistant, *then: Entry) -> None:
        """Store an answer that is not the last."""

        def store(tx: Tx) -> None:
            for entry in (answer, *then):
                self.append(tx, entry)
            tx.run("UPDATE runs SET step = step + 1, attempts = 1 WHERE id = ?", self.run.id)
            self.observer.on_interim_message(tx, self.step, answer)

        await self.write(store)
        self.step += 1
