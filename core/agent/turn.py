"""One stretch of a run: everything that the loop and its tools need to know, and their one way to write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from core.agent import transcript
from core.agent.patience import Patience
from core.agent.transcript import Entry
from core.chat import sessions
from core.chat.sessions import Session
from core.chat.vocabulary import Caller
from core.models.messages import Assistant
from core.models.model import Choice, Delta, Model, Payer
from core.models.models import Models
from core.runs import rows
from core.runs.observer import Watcher
from core.runs.run import Run, RunOver, State, Work
from core.services import Services
from core.settings.profiles import Profile
from core.storage.sqlite import Tx

T = TypeVar("T")


@dataclass
class Turn:
    services: Services
    run: Run
    profile: Profile
    session: Session
    payer: Payer
    entries: list[Entry]
    edition: int | None  # of the transcript that `entries` was read from
    step: int  # model answers so far in this run
    is_caught_up: bool = False  # it has only just been read, and nothing was queued behind it
    watcher: Watcher = field(default_factory=Watcher)
    patience: Patience = field(default_factory=Patience)

    @classmethod
    async def load(cls, services: Services, run: Run) -> Turn:
        services.refresh_settings()
        profile, work = services.profiles.get(run.work.profile or services.home.profile), run.work

        def read(tx: Tx) -> Turn:
            root = (rows.get(tx, run.root) if run.root else None) or run
            payer = Payer(work.caller.id, root.session, root.id, root.work.source, root.work.about, root.work.attended)
            session, entries = sessions.get(tx, run.session), transcript.load(tx, run.session)
            edition, is_alone = transcript.edition(tx, run.session), len(rows.open_in(tx, run.session)) == 1
            return cls(services, run, profile, session, payer, entries, edition, run.step, is_caught_up=is_alone)

        return await services.db.read(read)

    @property
    def work(self) -> Work:
        return self.run.work

    @property
    def caller(self) -> Caller:
        return self.run.work.caller

    @property
    def choice(self) -> Choice:
        """The run's own choice of model, else the session's."""
        own, usual = self.work.model, self.session.choice
        return replace(own if own.model or own.provider else usual, effort=own.effort or usual.effort)

    @property
    def model(self) -> Model:
        return self.services.get(Models).choose(self.profile, self.choice)

    @property
    def in_private(self) -> bool:
        """Only the caller will read what comes of it."""
        return self.session.direct and (self.work.origin is None or self.work.origin.direct)

    def heard(self, delta: Delta) -> None:
        self.patience.renew()
        self.watcher.heard(delta)

    async def write(self, work: Callable[[Tx], T]) -> T:
        """Nothing is written once the run has been stopped."""

        def if_running(tx: Tx) -> list[T]:
            return [work(tx)] if tx.value("SELECT state FROM runs WHERE id = ?", self.run.id) == State.RUNNING else []

        self.patience.renew()
        self.is_caught_up = False
        for result in await self.services.db.write(if_running):
            return result
        raise RunOver

    def append(self, tx: Tx, entry: Entry) -> None:
        stored = transcript.append(tx, self.session.id, self.run.id, entry, self.services.secrets)
        tx.after_commit(lambda: self.entries.append(stored))

    async def record(self, entry: Entry) -> None:
        await self.write(lambda tx: self.append(tx, entry))

    async def record_remark(self, answer: Assistant, *then: Entry) -> None:
        """Store an answer that is not the last."""

        def store(tx: Tx) -> None:
            for entry in (answer, *then):
                self.append(tx, entry)
            tx.run("UPDATE runs SET step = step + 1, attempts = 1 WHERE id = ?", self.run.id)
            self.watcher.remarked(tx, self.step, answer)

        await self.write(store)
        self.step += 1
