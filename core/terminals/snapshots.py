"""The snapshots of one directory, in a git repository of their own.

Files are listed here and handed to git's index one by one. So the directory's own git is never consulted, and ignored
files and nested repositories are saved like any others.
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
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"  # bytes come back as they were


@dataclass(frozen=True)
class Snapshot:
    ref: str
    tree: str
    at: float
    reason: str
    unsaved: list[str]  # too large or unreadable, so a restore must leave them be


@dataclass(frozen=True)
class SnapshotStore:
    """The index is a cache. The snapshots are the lines of one file, each with a ref that keeps its tree."""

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
        """Newest first."""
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
    store: SnapshotStore
    directory: Path
    run: Callable[[ProcessSpec], Awaitable[int]]
    hidden: frozenset[str]
    max_file_bytes: float

    async def take(self, reason: str) -> tuple[str, list[str]]:
        """Adds nothing if nothing has changed. Returns the tree, and the paths that it lacks."""
        tree, unsaved = await self._stage()
        if [(tree, sorted(unsaved))] != [(newest.tree, newest.unsaved) for newest in self.store.snapshots()[:1]]:
            self.store.add(tree, reason, unsaved)
        return tree, unsaved

    async def diff(self, snapshot: Snapshot) -> str:
        """From then to now."""
        (tree, _), output = await self._stage(), OutputBuffer(MAX_DIFF_BYTES)
        # Git takes a file that it stores in bulk for binary.
        argv = ("git", "-c", "core.bigFileThreshold=512m", "diff", "--stat", "--patch", snapshot.tree, tree)
        await self.run(ProcessSpec(argv, output.add, output.add))
        return output.text()

    async def restore(self, snapshot: Snapshot, only: str) -> tuple[list[str], list[str]]:
        """Returns the paths that it restored and those that it left, having no copy of what is there now."""
        tree, unsaved = await self.take("before a rollback")
        difference = await self._git("diff-tree", "-r", "-z", tree, snapshot.tree, "--", only or ".")
        changes, left = await asyncio.to_thread(_plan_restore, difference, {*snapshot.unsaved, *unsaved})
        if changes:
            scratch = self.store.path / "scratch-index"
            scratch.with_suffix(".lock").unlink(missing_ok=True)
            await self._git("read-tree", tree, index=scratch)
            await self._git("update-index", "-z", "--index-info", data=b"".join(changes.values()), index=scratch)
            await self._git(
                "read-tree", "--reset", "-u", (await self._git("write-tree", index=scratch)).decode().strip()
            )
        return list(changes), left

    async def _stage(self) -> tuple[str, list[str]]:
        """Make the index match the directory."""
        indexed = await self._git("ls-files", "-z")

        def compare() -> tuple[bytes, list[bytes], list[str]]:
            (files, unsaved), known = self._scan(), set(indexed.split(b"\0")) - {b""}
            new = sorted(set(files) - known)
            batches = [b"\0".join(new[start : start + BATCH_SIZE]) for start in range(0, len(new), BATCH_SIZE)]
            return b"\0".join(known.difference(files)), [b"\0".join(known.intersection(files)), *batches], unsaved

        gone, batches, unsaved = await asyncio.to_thread(compare)
        if gone:
            await self._git("update-index", "--force-remove", "-z", "--stdin", data=gone)
        for batch in filter(None, batches):
            await self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", data=batch)
        return (await self._git("write-tree")).decode().strip(), unsaved

    def _scan(self) -> tuple[list[bytes], list[str]]:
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
        chosen = ("/usr/bin/env", f"GIT_INDEX_FILE={index}") if index else ()
        done = await run_and_capture(self.run, *chosen, "git", *arguments, data=data)
        if done.code:
            raise UserError("git failed: {cause}", cause=done.stderr)
        return done.stdout


def _plan_restore(difference: bytes, unsaved: set[str]) -> tuple[dict[str, bytes], list[str]]:
    """The index entry for each path that can change without harm to something unsaved, and the other paths."""
    holding = {str(folder) for path in unsaved for folder in PurePosixPath(path).parents}
    changes, left, fields = {}, [], difference.split(b"\0")
    for record, name in zip(fields[:-1:2], fields[1::2], strict=True):
        path, (_, mode, _, blob, _) = os.fsdecode(name), record.split()
        if path in holding or unsaved.intersection(itertools.accumulate(path.split("/"), "{}/{}".format)):
            left.append(path)
        else:
            changes[path] = b"%s %s\t%s\0" % (mode, blob, name)
    return changes, left
