"""The files in which the snapshots of one directory are stored."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from core.settings.profiles import Profile
from core.terminals.workspaces import short_hash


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
    """A folder with a JSON file for each snapshot, and the git objects that those refer to."""

    path: Path

    @property
    def directory(self) -> str:
        return os.fsdecode((self.path / "directory").read_bytes())

    @property
    def index_file(self) -> Path:
        return self.path / "index.json"

    def create(self, directory: Path) -> None:
        (self.path / "objects").mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / "directory").write_bytes(os.fsencode(directory))

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots, newest first."""
        found = []
        for file in sorted((self.path / "snapshots").glob("*.json"), reverse=True):
            with contextlib.suppress(FileNotFoundError):  # listing takes no lock, so it may have just been dropped
                found.append(Snapshot(file.stem, *json.loads(file.read_bytes())))
        return found

    def add(self, tree: str, reason: str, unsaved: Iterable[str]) -> None:
        ref, folder = str(time.time_ns()), self.path / "snapshots"
        folder.mkdir(exist_ok=True)
        (folder / "new").write_text(json.dumps([tree, time.time(), reason, sorted(unsaved)]))
        (folder / "new").replace(folder / f"{ref}.json")

    def drop(self, snapshot: Snapshot) -> None:
        (self.path / "snapshots" / f"{snapshot.ref}.json").unlink()

    def delete(self) -> None:
        """Delete the store. What refers to the objects goes first, so that a kill leaves no reference to a lost one."""
        self.index_file.unlink(missing_ok=True)
        shutil.rmtree(self.path / "snapshots", ignore_errors=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def size(self) -> int:
        return sum(file.stat().st_size for file in (self.path / "objects").rglob("*") if file.is_file())


def store_of(profile: Profile, directory: Path) -> SnapshotStore:
    return SnapshotStore(profile.home.path / "checkpoints" / short_hash(directory.resolve()))


def list_stores(profile: Profile) -> list[SnapshotStore]:
    return [SnapshotStore(marker.parent) for marker in sorted(profile.home.path.glob("checkpoints/*/directory"))]
