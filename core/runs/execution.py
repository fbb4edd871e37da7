"""An execution: a run while one process works on it, from its start or resumption until it ends or waits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.models.model import Delta, Model, ModelChoice, Payer
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.runs import rows
from core.runs.choices import model_of, profile_of
from core.runs.idle_timeout import IdleTimeout
from core.runs.observer import RunObserver
from core.runs.run import Run, RunEnded, RunSpec
from core.services import Services
from core.sessions import sessions, transcript
from core.sessions.admins import refresh_settings
from core.sessions.sessions import Session
from core.sessions.transcript import Entry
from core.settings.effective import EffectiveSettings, effective_settings
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage
from core.terminals.workspaces import workspace_of

T = TypeVar("T")


class _NotRunning(Exception):
    """Stands in for `RunEnded` inside a transaction, since the database passes on only an `Exception`."""


@dataclass
class Execution:
    """What the agent loop and its tools need to know about a run. They write to the database through `write`."""

    services: Services
    run: Run
    profile: Profile
    session: Session
    payer: Payer
    entries: list[Entry]
    transcript_version: int | None  # of the transcript that `entries` was read from
    step: int  # model answers so far in this run
    is_fresh: bool = False  # just loaded, with no other run queued in its session, so there is nothing new to read
    has_copied_files: bool = False  # its remote machine has been sent the stored files that it lacked
    observer: RunObserver = field(default_factory=RunObserver)
    idle_timeout: IdleTimeout = field(default_factory=IdleTimeout)

    @classmethod
    async def load(cls, services: Services, run: Run) -> Execution:
        """Read the run's profile, session and transcript."""
        refresh_settings(services)
        spec, profile = run.spec, profile_of(services, run)

        def read(tx: Tx) -> Execution:
            root = (rows.get(tx, run.root) if run.root else None) or run
            session = sessions.get(tx, run.session)
            payer = Payer(
                spec.caller.id,
                root.session,
                root.id,
                root.spec.source,
                root.spec.about,
                root.spec.attended,
                spec.caller.is_admin,
                session.audience,
            )
            entries = transcript.load(tx, run.session)
            version = transcript.context_version(tx, run.session)
            is_only_run = rows.count_open(tx, run.session) == 1
            return cls(services, run, profile, session, payer, entries, version, run.step, is_fresh=is_only_run)

        return await services.db.read(read)

    @property
    def spec(self) -> RunSpec:
        return self.run.spec

    @property
    def caller(self) -> Caller:
        return self.run.spec.caller

    @property
    def choice(self) -> ModelChoice:
        return model_of(self.services, self.run, self.session)

    @property
    def model(self) -> Model:
        return self.services.get(ModelFactory).choose(self.profile, self.choice)

    @property
    def audience(self) -> Audience:
        """Who sees the run's answer. The run may read only what this audience can."""
        return self.session.audience

    @property
    def effective(self) -> EffectiveSettings:
        """What `rooms` and `people` set for the run's caller and audience."""
        return effective_settings(self.services.profile.settings, self.caller.id, self.audience)

    @cached_property
    def workspace(self) -> Path:
        """The folder on this host that the run names, or else the caller's own in its audience."""
        return (
            Path(self.spec.workspace) if self.spec.workspace else workspace_of(self.profile, self.caller, self.audience)
        )

    @property
    def readable_folders(self) -> tuple[str, ...]:
        """The folders that this run may read besides those of its audience."""
        return (*self.spec.readable, *self.session.options.get("readable", {}).get(self.caller.id, ()))

    def on_delta(self, delta: Delta) -> None:
        self.idle_timeout.reset()
        self.observer.on_delta(delta)

    async def write(self, work: Callable[[Tx], T]) -> T:
        """Run `work` in a transaction. If the run has been stopped, write nothing and raise `RunEnded`.

        A full disk or a locked database is waited out here, so that a result that is in hand is not lost.
        """

        def write_if_running(tx: Tx) -> T:
            if not rows.is_running(tx, self.run.id):
                raise _NotRunning
            return work(tx)

        async def attempt() -> T:
            self.idle_timeout.reset()
            return await self.services.db.write(write_if_running)

        self.is_fresh = False
        try:
            return await retry_storage(attempt)
        except _NotRunning:
            raise RunEnded from None

    def append(self, tx: Tx, entry: Entry) -> None:
        """Add an entry to the transcript in `tx`, and to `entries` after the commit."""
        stored = transcript.append(tx, self.session.id, self.run.id, entry, self.services.secrets)
        tx.after_commit(lambda: self.entries.append(stored))

    async def record(self, entry: Entry) -> None:
        """Add an entry to the transcript in a transaction of its own."""
        await self.write(lambda tx: self.append(tx, entry))

    async def record_interim_message(self, answer: Assistant, *later_entries: Entry) -> None:
        """Store a model answer that is not the run's last, with the entries that follow it, and count the step."""

        def store(tx: Tx) -> None:
            for entry in (answer, *later_entries):
                self.append(tx, entry)
            # The run has made progress, so earlier crashes no longer count against it.
            tx.run("UPDATE runs SET step = step + 1, attempts = 1 WHERE id = ?", self.run.id)
            self.observer.on_interim_message(tx, self.step, answer)

        await self.write(store)
        self.step += 1
