"""Takes, locks and prunes the checkpoints of workspaces."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from core.base.discovery import import_in_thread
from core.base.durations import DAY
from core.base.errors import UserError
from core.platforms.types import OPERATOR
from core.services import Services
from core.settings.profiles import Profile
from core.storage import file_locks
from core.storage.tasks import KeyedLocks
from core.terminals.sandbox import path_policy_for
from core.terminals.snapshots import SnapshotStore, list_stores, store_of

if TYPE_CHECKING:
    from core.terminals.snapshot_repository import SnapshotRepository

T = TypeVar("T")
log = logging.getLogger(__name__)

PRUNE_SECONDS = 300  # pruning looks at every stored file, which is too slow to do for each checkpoint
MAX_REMEMBERED_RUNS = 1000


class Checkpoints:
    """Manages one snapshot store for each workspace."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._locks = KeyedLocks()
        self._failures: dict[tuple[Path, int], str] = {}  # for each recent run; "" if its checkpoint was taken

    async def take_once(self, profile: Profile, directory: Path, run: int, reason: str) -> str:
        """Take a checkpoint of the directory, unless this run has tried already. Returns why it failed, or ""."""
        key = (directory, run)
        async with self._locks[key]:
            if key not in self._failures:
                self._failures[key] = await self._take(profile, directory, reason)
            if len(self._failures) > MAX_REMEMBERED_RUNS:
                del self._failures[next(iter(self._failures))]
            return self._failures.get(key, "")

    async def work_on(self, profile: Profile, directory: Path, work: Callable[[SnapshotRepository], T]) -> T:
        """Call `work` in a thread with the directory's repository, whose store is locked until that returns."""
        await import_in_thread("core.terminals.snapshot_repository")  # loads dulwich
        from core.terminals.snapshot_repository import SnapshotRepository

        directory, store = directory.resolve(), store_of(profile, directory)

        def open_and_work() -> T:
            store.create(directory)
            directory.mkdir(parents=True, exist_ok=True)
            hidden = frozenset(path_policy_for(profile, OPERATOR, directory).resolved.hidden)
            return work(SnapshotRepository(store, directory, hidden, profile.settings.checkpoints))

        return await self._run_locked(store, open_and_work)

    async def prune(self, profile: Profile) -> None:
        """Delete the snapshots that exceed the limits, and free their space."""
        for store in list_stores(profile):
            await self._run_locked(store, partial(_prune_store, profile, store))
        await self._enforce_size_limit(profile)

    async def clear(self, profile: Profile) -> None:
        for store in list_stores(profile):
            await self._run_locked(store, store.delete)

    async def _take(self, profile: Profile, directory: Path, reason: str) -> str:
        def take(repository: SnapshotRepository) -> None:
            repository.take(reason)
            _drop_old_snapshots(profile, repository.store)

        try:
            await self.work_on(profile, directory, take)
            self._prune_if_due(profile)
        except (UserError, OSError) as failure:
            log.warning("Could not take a checkpoint of %s: %s", directory, failure)
            return str(failure)
        return ""

    def _prune_if_due(self, profile: Profile) -> None:
        marker = profile.home.path / "checkpoints" / "pruned"
        if not marker.exists():
            marker.touch()
        elif time.time() - marker.stat().st_mtime > PRUNE_SECONDS:
            marker.touch()
            self._services.tasks.start(self.prune(profile))

    async def _enforce_size_limit(self, profile: Profile) -> None:
        """Drop the largest store's oldest snapshot, until the total fits or each store has only one."""
        sizes = await asyncio.to_thread(lambda: {store: store.size() for store in list_stores(profile)})
        while sum(sizes.values()) > profile.settings.checkpoints.max_total_bytes:
            shrinkable = [store for store in sizes if len(store.snapshots()) > 1]
            if not shrinkable:
                break
            store = max(shrinkable, key=sizes.__getitem__)
            await self._run_locked(store, partial(_shrink_store, store))
            sizes[store] = await asyncio.to_thread(store.size)

    async def _run_locked(self, store: SnapshotStore, work: Callable[[], T]) -> T:
        """Call `work` in a thread, with the store locked against other tasks and other processes.

        Cancelling a task cannot stop its thread, so it is the thread that releases the lock.
        """
        async with self._locks[store.path]:
            lock = await file_locks.acquire_async(store.path.with_suffix(".lock"))

            def work_and_release() -> T:
                with lock:
                    return work()

            # Without the shield, work that still waits for a thread would be dropped, and never release the lock.
            return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work_and_release))


def _prune_store(profile: Profile, store: SnapshotStore) -> None:
    _drop_old_snapshots(profile, store)
    _free_space(store)


def _shrink_store(store: SnapshotStore) -> None:
    """Delete the oldest snapshot, unless it is the only one."""
    for oldest in store.snapshots()[1:][-1:]:
        store.drop(oldest)
    _free_space(store)


def _drop_old_snapshots(profile: Profile, store: SnapshotStore) -> None:
    limits = profile.settings.checkpoints
    oldest = time.time() - limits.retention_days * DAY
    for number, snapshot in enumerate(store.snapshots()):
        if number >= limits.max_snapshots or snapshot.at < oldest:
            store.drop(snapshot)


def _free_space(store: SnapshotStore) -> None:
    from core.terminals.snapshot_repository import delete_unused_objects  # loads dulwich

    if store.snapshots():
        delete_unused_objects(store)
    else:
        store.delete()
