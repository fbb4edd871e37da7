"""Keeps a process up with a table that any process may change."""

from collections.abc import Callable
from pathlib import Path

from core.storage.notifier import Notifier
from core.storage.sqlite import Database, Tx
from core.storage.tasks import check_repeatedly, retry_storage

Check = Callable[[Tx], object]


class TableWatcher:
    """A change that this process makes is looked at inside its own commit, which saves a trip and a flush."""

    def __init__(self, db: Database, folder: Path) -> None:
        self._db, self._notifier = db, Notifier(folder)
        self._check: Check | None = None

    @property
    def is_running(self) -> bool:
        """A commit that was under way can report after `keep` has ended."""
        return self._check is not None

    def mark_changed(self, tx: Tx) -> None:
        if look := self._check:
            tx.before_commit(look, on_error=self.check_again)
        tx.after_commit(self._notifier.notify_other_processes if look else self._notifier.notify)

    def check_again(self) -> None:
        self._notifier.notify_local()

    async def run(self, look: Check) -> None:
        """Run `look` now and after every change, until cancelled. It reports through `Tx.after_commit`."""

        async def check() -> None:
            await retry_storage(lambda: self._db.write(look))

        with self._notifier.subscribe() as rung:
            self._check = look
            try:
                await check_repeatedly(check, rung)
            finally:
                self._check = None
