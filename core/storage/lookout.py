"""Keeps a process up with a table that any process may change."""

from collections.abc import Callable
from pathlib import Path

from core.storage.doorbell import Doorbell
from core.storage.sqlite import Database, Tx
from core.tasks import check_repeatedly, persistently

Look = Callable[[Tx], object]


class Lookout:
    """A change that this process makes is looked at inside its own commit, which saves a trip and a flush."""

    def __init__(self, db: Database, folder: Path) -> None:
        self._db, self._doorbell = db, Doorbell(folder)
        self._look: Look | None = None

    @property
    def is_kept(self) -> bool:
        """A commit that was under way can report after `keep` has ended."""
        return self._look is not None

    def changed(self, tx: Tx) -> None:
        if look := self._look:
            tx.before_commit(look, if_it_fails=self.look_again)
        tx.after_commit(self._doorbell.ring_others if look else self._doorbell.ring)

    def look_again(self) -> None:
        self._doorbell.ring_here()

    async def keep(self, look: Look) -> None:
        """Run `look` now and after every change, until cancelled. It reports through `Tx.after_commit`."""

        async def check() -> None:
            await persistently(lambda: self._db.write(look))

        with self._doorbell.listening() as rung:
            self._look = look
            try:
                await check_repeatedly(check, rung)
            finally:
                self._look = None
