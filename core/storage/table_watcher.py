"""Runs a check whenever a table changes, whichever process changed it."""

from collections.abc import Callable
from pathlib import Path

from core.storage.notifier import Notifier
from core.storage.sqlite import Database, Tx
from core.storage.tasks import check_repeatedly, retry_storage

Check = Callable[[Tx], object]


class TableWatcher:
    """Connects the writers of a table to the check that watches it.

    A change that this process makes is checked inside the same transaction, which saves a thread handoff and a disk
    flush.
    """

    def __init__(self, db: Database, folder: Path) -> None:
        self._db, self._notifier = db, Notifier(folder)
        self._check: Check | None = None

    @property
    def is_running(self) -> bool:
        """Whether `run` is active. Callbacks test this, because a commit can finish after `run` has ended."""
        return self._check is not None

    def mark_changed(self, tx: Tx) -> None:
        """Record that `tx` changes the table, so that every process that watches it runs its check."""
        if check := self._check:
            tx.before_commit(check, on_error=self.check_again)
            tx.after_commit(self._notifier.notify_other_processes)
        else:
            tx.after_commit(self._notifier.notify)

    def check_again(self) -> None:
        """Make this process run its check again soon."""
        self._notifier.notify_local()

    async def run(self, check: Check) -> None:
        """Run `check` now and after every change, until cancelled. It hands over results with `Tx.after_commit`."""

        async def run_check() -> None:
            await retry_storage(lambda: self._db.write(check))

        with self._notifier.subscribe() as changed:
            self._check = check
            try:
                await check_repeatedly(run_check, changed)
            finally:
                self._check = None
