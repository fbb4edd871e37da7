"""Takes, locks and prunes the checkpoints of workspaces."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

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
                # Stopping the run cannot stop the thread that writes, so the store must stay locked until that ends.
                taking = self._services.tasks.start(self._take(profile, directory, reason))
                self._failures[key] = await asyncio.shield(taking)
            if len(self._failures) > MAX_REMEMBERED_RUNS:
                del self._failures[next(iter(self._failures))]
            return self._failures.get(key, "")

    @contextlib.asynccontextmanager
    async def open(self, profile: Profile, directory: Path) -> AsyncIterator[SnapshotRepository]:
        """Lock the directory's snapshot store, and yield a repository for working on it."""
        await import_in_thread("core.terminals.snapshot_repository")  # loads dulwich
        from core.terminals.snapshot_repository import SnapshotRepository

        directory, store = directory.resolve(), store_of(profile, directory)
        async with self._lock(store):
            store.create(directory)
            directory.mkdir(parents=True, exist_ok=True)
            hidden = frozenset(path_policy_for(profile, OPERATOR, directory).resolved.hidden)
            yield SnapshotRepository(store, directory, hidden, profile.settings.checkpoints)

    async def prune(self, profile: Profile) -> None:
        """Delete the snapshots that exceed the limits, and free their space."""
        for store in list_stores(profile):
            async with self._lock(store):
                _drop_old_snapshots(profile, store)
                await _free_space(store)
        await self._enforce_size_limit(profile)

    async def clear(self, profile: Profile) -> None:
        for store in list_stores(profile):
            async with self._lock(store):
                await asyncio.to_thread(store.delete)

    async def _take(self, profile: Profile, directory: Path, reason: str) -> str:
        try:
            async with self.open(profile, directory) as repository:
                await asyncio.to_thread(repository.take, reason)
                _drop_old_snapshots(profile, repository.store)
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
            async with self._lock(store):
                for oldest in store.snapshots()[1:][-1:]:
                    store.drop(oldest)
                await _free_space(store)
            sizes[store] = await asyncio.to_thread(store.size)

    @contextlib.asynccontextmanager
    async def _lock(self, store: SnapshotStore) -> AsyncIterator[None]:
        """Lock the store against other tasks in this process, and then against other processes."""
        async with self._locks[store.path], file_locks.lock_file_async(store.path.with_suffix(".lock")):
            yield


def _drop_old_snapshots(profile: Profile, store: SnapshotStore) -> None:
    limits = profile.settings.checkpoints
    oldest = time.time() - limits.retention_days * DAY
    for number, snapshot in enumerate(store.snapshots()):
        if number >= limits.max_snapshots or snapshot.at < oldest:
            store.drop(snapshot)


async def _free_space(store: SnapshotStore) -> None:
    from core.terminals.snapshot_repository import delete_unused_objects  # loads dulwich

    if store.snapshots():
        await asyncio.to_thread(delete_unused_objects, store)
    else:
        await asyncio.to_thread(store.delete)
