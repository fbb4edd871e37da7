"""Stores snapshots of one directory in a separate git repository.

This module lists the files itself and adds them to git's index by name. So the directory's own repository is never
consulted, and ignored files and nested repositories are saved like any others.
"""

import asyncio
import contextlib
import itertools
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from core.base.errors import UserError
from core.terminals.machine import ProcessSpec, run_and_capture
from core.terminals.output import OutputBuffer

MAX_FILES = 100_000
BATCH_SIZE = 5000  # git's time to fill one pack, or to add files out of order, grows with the square of their number
MAX_DIFF_BYTES = 200_000
EXCLUDED_NAMES = frozenset(
    (".git", "node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
)
# A threshold of one byte sends each snapshot's new files into one pack, which is much faster than a file for each.
_CONFIG = """[core]
repositoryformatversion = 0
bigFileThreshold = 1
compression = 1
protectNTFS = false
quotePath = false
excludesFile = /dev/null
attributesFile = /dev/null
"""
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"  # restore every byte unchanged


@dataclass(frozen=True)
class Snapshot:
    """One saved state of the directory."""

    ref: str
    tree: str
    at: float
    reason: str
    unsaved: list[str]  # too large or unreadable, so a restore must not touch them


@dataclass(frozen=True)
class SnapshotStore:
    """The files of a snapshot repository.

    Each snapshot is a JSON file, plus a git ref that keeps its tree from being pruned. The git index is only a cache.
    """

    path: Path

    @property
    def directory(self) -> str:
        return os.fsdecode((self.path / "directory").read_bytes())

    def create(self, directory: Path) -> None:
        for name in ("objects", "refs", "info"):
            (self.path / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / "directory").write_bytes(os.fsencode(directory))
        for name, text in (("HEAD", "ref: refs/heads/none\n"), ("config", _CONFIG), ("info/attributes", _ATTRIBUTES)):
            (self.path / name).write_text(text)
        (self.path / "index.lock").unlink(missing_ok=True)  # left by a git that was killed

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots, newest first."""
        files = sorted((self.path / "snapshots").glob("*.json"), reverse=True)
        return [Snapshot(file.stem, *json.loads(file.read_bytes())) for file in files]

    def add(self, tree: str, reason: str, unsaved: Iterable[str]) -> None:
        ref, folder = str(time.time_ns()), self.path / "snapshots"
        folder.mkdir(exist_ok=True)
        (self.path / "refs" / ref).write_text(tree + "\n")
        (folder / "new").write_text(json.dumps([tree, time.time(), reason, sorted(unsaved)]))
        (folder / "new").replace(folder / f"{ref}.json")

    def drop(self, snapshot: Snapshot) -> None:
        (self.path / "snapshots" / f"{snapshot.ref}.json").unlink()
        (self.path / "refs" / snapshot.ref).unlink()

    def size(self) -> int:
        return sum(file.stat().st_size for file in (self.path / "objects").rglob("*") if file.is_file())


@dataclass(frozen=True)
class SnapshotRepository:
    """Takes, compares and restores snapshots by running git. `Checkpoints.open` creates one."""

    store: SnapshotStore
    directory: Path
    run: Callable[[ProcessSpec], Awaitable[int]]
    hidden: frozenset[str]
    max_file_bytes: float

    async def take(self, reason: str) -> tuple[str, list[str]]:
        """Take a snapshot, unless nothing changed. Returns the tree's id and the paths that were not saved."""
        tree, unsaved = await self._stage()
        snapshots = self.store.snapshots()
        if not snapshots or (snapshots[0].tree, snapshots[0].unsaved) != (tree, sorted(unsaved)):
            self.store.add(tree, reason, unsaved)
        return tree, unsaved

    async def diff(self, snapshot: Snapshot) -> str:
        """Return the changes from the snapshot to the directory's current state."""
        tree, _ = await self._stage()
        output = OutputBuffer(MAX_DIFF_BYTES)
        # Git treats files above `bigFileThreshold` as binary, so the store's low threshold is overridden.
        argv = ("git", "-c", "core.bigFileThreshold=512m", "diff", "--stat", "--patch", snapshot.tree, tree)
        await self.run(ProcessSpec(argv, output.add, output.add))
        return output.text()

    async def restore(self, snapshot: Snapshot, only: str) -> tuple[list[str], list[str]]:
        """Restore the snapshot, or only one path in it. Returns the restored paths and the skipped ones.

        A path is skipped if restoring it would destroy something of which there is no copy.
        """
        tree, unsaved = await self.take("before a rollback")
        difference = await self._git("diff-tree", "-r", "-z", tree, snapshot.tree, "--", only or ".")
        changes, skipped = await asyncio.to_thread(_plan_restore, difference, {*snapshot.unsaved, *unsaved})
        if changes:
            scratch = self.store.path / "scratch-index"
            scratch.with_suffix(".lock").unlink(missing_ok=True)
            await self._git("read-tree", tree, index=scratch)
            await self._git("update-index", "-z", "--index-info", data=b"".join(changes.values()), index=scratch)
            target = (await self._git("write-tree", index=scratch)).decode().strip()
            await self._git("read-tree", "--reset", "-u", target)
        return list(changes), skipped

    async def _stage(self) -> tuple[str, list[str]]:
        """Make the index match the directory. Returns the tree's id and the paths that were not saved."""
        indexed = await self._git("ls-files", "-z")

        def compare() -> tuple[bytes, list[bytes], list[str]]:
            files, unsaved = self._scan()
            known = set(indexed.split(b"\0")) - {b""}
            new = sorted(set(files) - known)
            batches = [b"\0".join(new[start : start + BATCH_SIZE]) for start in range(0, len(new), BATCH_SIZE)]
            return b"\0".join(known.difference(files)), [b"\0".join(known.intersection(files)), *batches], unsaved

        removed, batches, unsaved = await asyncio.to_thread(compare)
        if removed:
            await self._git("update-index", "--force-remove", "-z", "--stdin", data=removed)
        for batch in filter(None, batches):
            await self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", data=batch)
        return (await self._git("write-tree")).decode().strip(), unsaved

    def _scan(self) -> tuple[list[bytes], list[str]]:
        """Return the relative paths of the files to save, and of the entries that cannot be saved."""
        files: list[bytes] = []
        unsaved, folders, start = [], [str(self.directory)], len(str(self.directory).rstrip("/")) + 1
        while folders:
            with contextlib.suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        if not self._is_savable(entry):
                            unsaved.append(entry.path[start:])
                        elif entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
                        else:
                            files.append(os.fsencode(entry.path[start:]))
                    if len(files) > MAX_FILES:
                        raise UserError(
                            "{folder} has more than {count} files.", folder=str(self.directory), count=MAX_FILES
                        )
        return files, unsaved

    def _is_savable(self, entry: os.DirEntry[str]) -> bool:
        if entry.name in EXCLUDED_NAMES or entry.path in self.hidden:
            return False
        status = entry.stat(follow_symlinks=False)
        if entry.is_symlink():
            return True
        fits = entry.is_dir() or (entry.is_file() and status.st_size <= self.max_file_bytes)
        return fits and os.access(entry.path, os.R_OK)

    async def _git(self, *arguments: str, data: bytes | None = None, index: Path | None = None) -> bytes:
        prefix = ("/usr/bin/env", f"GIT_INDEX_FILE={index}") if index else ()
        result = await run_and_capture(self.run, *prefix, "git", *arguments, data=data)
        if result.code:
            raise UserError("git failed: {cause}", cause=result.stderr)
        return result.stdout


def _plan_restore(difference: bytes, unsaved: set[str]) -> tuple[dict[str, bytes], list[str]]:
    """Read `git diff-tree -z` output. Returns the index entry of each path to restore, and the paths to skip.

    A path is skipped if it is unsaved, is inside an unsaved folder, or contains something unsaved.
    """
    parents_of_unsaved = {str(folder) for path in unsaved for folder in PurePosixPath(path).parents}
    changes, skipped = {}, []
    fields = difference.split(b"\0")
    for record, name in zip(fields[:-1:2], fields[1::2], strict=True):
        path = os.fsdecode(name)
        _, mode, _, blob, _ = record.split()
        path_and_parents = itertools.accumulate(path.split("/"), lambda parent, part: f"{parent}/{part}")
        if path in parents_of_unsaved or unsaved.intersection(path_and_parents):
            skipped.append(path)
        else:
            changes[path] = b"%s %s\t%s\0" % (mode, blob, name)
    return changes, skipped
