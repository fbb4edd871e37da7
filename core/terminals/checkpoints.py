"""Takes, locks and prunes the checkpoints of workspaces."""

import asyncio
import contextlib
import os
import shutil
import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.storage import file_locks
from core.storage.tasks import KeyedLocks
from core.terminals import landlock
from core.terminals.child_processes import ChildProcesses
from core.terminals.machine import run_and_capture, sh_argv
from core.terminals.sandbox import path_policy_for, sandbox_for
from core.terminals.snapshots import SnapshotRepository, SnapshotStore
from core.terminals.workspaces import short_hash

MB = 1 << 20
MAX_PACKS = 40  # each snapshot adds one


def store_of(profile: Profile, directory: Path) -> SnapshotStore:
    return SnapshotStore(profile.home.path / "checkpoints" / short_hash(directory.resolve()))


def list_stores(profile: Profile) -> list[SnapshotStore]:
    return [SnapshotStore(marker.parent) for marker in sorted(profile.home.path.glob("checkpoints/*/directory"))]


class Checkpoints:
    """Manages one snapshot store for each workspace."""

    def __init__(self, children: ChildProcesses, search_path: str) -> None:
        self._children = children
        self._variables = {
            "PATH": search_path,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_LITERAL_PATHSPECS": "1",
            "MALLOC_TOP_PAD_": str(4 * MB),  # stops git from returning memory to the kernel after each file
        }
        self._locks = KeyedLocks()
        self._taken = deque[tuple[Path, int]](maxlen=1000)

    async def take_once(self, profile: Profile, caller: Caller, directory: Path, run: int, reason: str) -> None:
        """Take a checkpoint of the directory, unless this run has already taken one."""
        async with self.open(profile, caller, directory) as repository:
            if (directory, run) in self._taken:
                return
            await repository.take(reason)
            self._taken.append((directory, run))
        await self.prune(profile)

    @contextlib.asynccontextmanager
    async def open(self, profile: Profile, caller: Caller, directory: Path) -> AsyncIterator[SnapshotRepository]:
        """Lock the directory's snapshot store, and yield a repository for working on it."""
        directory, store = directory.resolve(), store_of(profile, directory)
        async with self._lock(store):
            store.create(directory)
            directory.mkdir(parents=True, exist_ok=True)
            # Git is confined too, because a command could replace a folder with a link to something private.
            policy = path_policy_for(profile, caller, directory, store.path)
            confined = landlock.version() and not policy.contains_hidden(str(directory))
            variables = {**self._variables, "GIT_DIR": str(store.path), "GIT_WORK_TREE": str(directory)}
            sandbox = sandbox_for(profile, policy) if confined else None
            run = partial(self._children.run, variables=variables, directory=directory, sandbox=sandbox)
            max_file_bytes = profile.settings.checkpoints.max_file_size_mb * MB
            yield SnapshotRepository(store, directory, run, frozenset(policy.resolved.hidden), max_file_bytes)

    async def prune(self, profile: Profile, *, thorough: bool = False) -> None:
        """Delete the snapshots that exceed the limits. Disk space is freed when needed, or at once if `thorough`."""
        limits = profile.settings.checkpoints
        oldest = time.time() - limits.retention_days * 86400
        for store in list_stores(profile):
            async with self._lock(store):
                for number, snapshot in enumerate(store.snapshots()):
                    if number >= limits.max_snapshots or snapshot.at < oldest:
                        store.drop(snapshot)
                if not store.snapshots():
                    await asyncio.to_thread(shutil.rmtree, store.path, ignore_errors=True)
                elif thorough or len(list(store.path.glob("objects/pack/*.pack"))) > MAX_PACKS:
                    await self._compact(store)
        await self._enforce_size_limit(profile, limits.max_total_size_mb * MB)

    async def clear(self, profile: Profile) -> None:
        for store in list_stores(profile):
            async with self._lock(store):
                await asyncio.to_thread(shutil.rmtree, store.path, ignore_errors=True)

    async def _enforce_size_limit(self, profile: Profile, max_bytes: float) -> None:
        """Shrink the largest store until the total fits or each store has only one snapshot.

        A store is compacted first. Each time that it is chosen again, it loses its oldest snapshot.
        """
        sizes = await asyncio.to_thread(lambda: {store: store.size() for store in list_stores(profile)})
        compacted = set()
        while sum(sizes.values()) > max_bytes:
            shrinkable = [store for store in sizes if len(store.snapshots()) > 1]
            if not shrinkable:
                break
            store = max(shrinkable, key=sizes.__getitem__)
            async with self._lock(store):
                snapshots = store.snapshots()
                if store in compacted and len(snapshots) > 1:
                    store.drop(snapshots[-1])
                await self._compact(store)
            compacted.add(store)
            sizes[store] = await asyncio.to_thread(store.size)

    async def _compact(self, store: SnapshotStore) -> None:
        run = partial(self._children.run, variables={**self._variables, "GIT_DIR": str(store.path)})
        await run_and_capture(run, *sh_argv("git repack -a -d -q --no-write-bitmap-index && git prune"))

    @contextlib.asynccontextmanager
    async def _lock(self, store: SnapshotStore) -> AsyncIterator[None]:
        """Lock the store against other tasks in this process, and then against other processes."""
        async with self._locks[store.path], file_locks.lock_file_async(store.path.with_suffix(".lock")):
            yield
