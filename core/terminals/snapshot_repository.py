"""Takes, compares and restores the snapshots of one directory, as git objects. It needs no git program.

The directory's own repository is never consulted, so ignored files and nested repositories are saved like any others.
This code runs outside the sandbox while commands may change the directory, so it never follows a link there. Every
method blocks: call it in a thread.
"""

import contextlib
import io
import json
import os
import posixpath
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dulwich.diff_tree import TreeChange, tree_changes
from dulwich.file import FileLocked
from dulwich.object_store import DiskObjectStore
from dulwich.objects import Blob, ObjectID, Tree, TreeEntry
from dulwich.patch import write_object_diff

from core.base.durations import DAY
from core.base.errors import UserError
from core.base.files import is_under
from core.guard.undo import GENERATED_FOLDERS
from core.settings.terminal import CheckpointsSection
from core.terminals.output import OutputBuffer
from core.terminals.snapshots import Snapshot, SnapshotStore

MAX_FILES = 100_000
MAX_DIFF_BYTES = 200_000
_EXCLUDED_NAMES = GENERATED_FOLDERS | {".git"}
_CLOCK_TICK_NS = 50_000_000  # a file that changed this recently could change again and keep its timestamps

_Listing = dict[str, os.stat_result]  # one folder's entries, by name
_Index = dict[str, str]  # by path: an object's id, followed by the signature of the file's status or folder's entries
_ID_LENGTH = 40


@dataclass(frozen=True)
class SnapshotRepository:
    """One directory and its store. `Checkpoints.work_on` creates one, and holds the lock."""

    store: SnapshotStore
    directory: Path
    hidden: frozenset[str]
    limits: CheckpointsSection

    def take(self, reason: str) -> tuple[str, list[str]]:
        """Take a snapshot, unless a recent one is the same. Returns the tree's id and the paths that were not saved."""
        tree, unsaved = self._stage()
        snapshots = self.store.snapshots()
        is_recent = snapshots and time.time() - snapshots[0].at < self.limits.retention_days * DAY / 2
        if not is_recent or (snapshots[0].tree, snapshots[0].unsaved) != (tree, sorted(unsaved)):
            self.store.add(tree, reason, unsaved)
        return tree, unsaved

    def diff(self, snapshot: Snapshot) -> str:
        """Return the changes from the snapshot to the directory's current state."""
        tree, _ = self._stage()
        output = OutputBuffer(MAX_DIFF_BYTES)
        with _open_objects(self.store) as objects:
            for change in _changes(objects, snapshot.tree, tree):
                sides = [side for side in (change.old, change.new) if side]
                if any(objects[side.sha].raw_length() > MAX_DIFF_BYTES for side in sides):
                    output.add(b"%s differs, and is too large to compare\n" % sides[0].path)
                else:
                    patch, absent = io.BytesIO(), (None, None, None)
                    write_object_diff(patch, objects, change.old or absent, change.new or absent)
                    output.add(patch.getvalue())
        return output.text()

    def restore(self, snapshot: Snapshot, only: str) -> tuple[list[str], list[str]]:
        """Restore the snapshot, or only one path in it. Returns the restored paths and the skipped ones.

        A path is skipped if restoring it would destroy something of which there is no copy.
        """
        tree, unsaved = self.take("before a rollback")
        with _open_objects(self.store) as objects:
            wanted = {
                path: change.new
                for change in _changes(objects, tree, snapshot.tree)
                if (path := _path_of(change)) and (only == "." or is_under(path, only))
            }
            skipped = _overlapping(list(wanted), {*snapshot.unsaved, *unsaved})
            restored = sorted(wanted.keys() - skipped)
            for path in restored:
                if wanted[path] is None:
                    self._remove(path)
            for path in restored:
                if entry := wanted[path]:
                    self._put(path, entry, objects[entry.sha].as_raw_string())
        return restored, sorted(skipped)

    def _stage(self) -> tuple[str, list[str]]:
        """Store the directory's files. Returns the tree's id and the paths that were not saved."""
        settled_before = time.time_ns() - _CLOCK_TICK_NS
        folders, unsaved = self._scan()
        old, new, in_use = _read_index(self.store), _Index(), _files_in_use()
        with _open_objects(self.store) as objects:
            for folder, listing in reversed(folders.items()):  # each folder comes before its parent
                has_changed = False
                for name, status in listing.items():
                    known = old.get(path := folder + name, "")
                    if not stat.S_ISDIR(status.st_mode):
                        signature = f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
                        if known.endswith(signature):
                            new[path] = known
                            continue
                        is_free = (status.st_dev, status.st_ino) not in in_use
                        if is_free and (blob := self._save_file(objects, path, status)):
                            new[path] = blob + signature if status.st_ctime_ns < settled_before else blob
                        else:
                            unsaved.append(path)
                    has_changed |= not stat.S_ISDIR(status.st_mode) or new.get(path, "") != known
                saved = {name: status for name, status in listing.items() if folder + name in new}
                known, signature = old.get(path := folder.rstrip("/"), ""), f" {len(saved)} entries"
                if known.endswith(signature) and not has_changed:
                    new[path] = known
                elif saved or not folder:
                    new[path] = _save_tree(objects, folder, saved, new) + signature
        if new != old:
            draft = self.store.path / "index.new"
            draft.write_text(json.dumps(new))
            draft.replace(self.store.index_file)
        return new[""][:_ID_LENGTH], unsaved

    def _scan(self) -> tuple[dict[str, _Listing], list[str]]:
        """Return what to save in each folder, and the paths of the entries that cannot be saved."""
        folders: dict[str, _Listing] = {}  # the root is "", and the other paths end with a slash
        unsaved, waiting, files, size = [], [""], 0, 0
        max_file_bytes, root = self.limits.max_file_bytes, str(self.directory).rstrip("/") + "/"
        while waiting:
            listing = folders[folder := waiting.pop()] = {}
            try:
                entries = self._list(folder)
            except OSError:
                if not folder:
                    raise
                unsaved.append(folder.rstrip("/"))
                continue
            for name, status in entries.items():
                mode, path = status.st_mode, folder + name
                if name in _EXCLUDED_NAMES or root + path in self.hidden:
                    unsaved.append(path)
                elif stat.S_ISDIR(mode):
                    listing[name] = status
                    waiting.append(path + "/")
                elif (stat.S_ISREG(mode) and status.st_size <= max_file_bytes) or stat.S_ISLNK(mode):
                    listing[name], files, size = status, files + 1, size + status.st_size
                else:
                    unsaved.append(path)
            if files > MAX_FILES:
                raise UserError("{folder} has more than {count} files.", folder=str(self.directory), count=MAX_FILES)
            if size > self.limits.max_total_bytes:
                raise UserError("{folder} is larger than checkpoints.max_total_size_mb.", folder=str(self.directory))
        return folders, unsaved

    def _list(self, folder: str) -> _Listing:
        listing = {}
        with self._open_folder(folder) as descriptor, os.scandir(descriptor) as entries:
            for entry in entries:
                try:  # `suppress` would take a tenth of a warm checkpoint
                    listing[entry.name] = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
        return listing

    def _save_file(self, objects: DiskObjectStore, path: str, status: os.stat_result) -> str | None:
        """Store a file or a link, and return its object's id. Returns None if it cannot be read."""
        folder, name = posixpath.split(path)
        try:
            with self._open_folder(folder) as parent:
                if stat.S_ISLNK(status.st_mode):
                    data = os.fsencode(os.readlink(name, dir_fd=parent))
                else:
                    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                    with os.fdopen(descriptor, "rb") as file:
                        data = file.read(status.st_size) or b""
        except OSError:
            return None
        return _save_object(objects, Blob.from_string(data))

    def _remove(self, path: str) -> None:
        """Delete a file, and then the folders that this leaves empty."""
        with contextlib.suppress(FileNotFoundError), self._open_folder(posixpath.dirname(path)) as parent:
            os.unlink(posixpath.basename(path), dir_fd=parent)
        with contextlib.suppress(OSError):
            for folder in PurePosixPath(path).parents[:-1]:
                with self._open_folder(str(folder.parent)) as parent:
                    os.rmdir(folder.name, dir_fd=parent)

    def _put(self, path: str, entry: TreeEntry, data: bytes) -> None:
        folder, name = posixpath.split(path)
        draft = f".talaria-{os.urandom(6).hex()}"
        with self._open_folder(folder, create=True) as parent:
            if stat.S_ISLNK(entry.mode):
                os.symlink(data, draft, dir_fd=parent)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(draft, flags, stat.S_IMODE(entry.mode), dir_fd=parent), "wb") as file:
                    file.write(data)
            try:
                os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            except IsADirectoryError:  # everything in it has just been saved
                shutil.rmtree(name, dir_fd=parent)
                os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)

    @contextlib.contextmanager
    def _open_folder(self, path: str, *, create: bool = False) -> Iterator[int]:
        """Open a folder inside the directory one name at a time, refusing links."""
        descriptor = os.open(self.directory, os.O_DIRECTORY)
        try:
            for name in filter(None, path.split("/")):
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                parent, descriptor = descriptor, os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)


def delete_unused_objects(store: SnapshotStore) -> None:
    """Free the space of everything that neither a snapshot nor the index refers to."""
    used = {record[:_ID_LENGTH].encode() for record in _read_index(store).values()}
    with _open_objects(store) as objects:
        waiting, seen = {snapshot.tree.encode() for snapshot in store.snapshots()}, set()
        while waiting:
            seen.add(tree_id := waiting.pop())
            tree = objects[ObjectID(tree_id)]
            assert isinstance(tree, Tree)
            for entry in tree.iteritems():
                used.add(entry.sha)
                if stat.S_ISDIR(entry.mode) and entry.sha not in seen:
                    waiting.add(entry.sha)
        used |= seen
        uses_packs = any(not used.isdisjoint(pack) for pack in objects.packs)
    for file in store.path.glob("objects/??/*"):
        if (file.parent.name + file.name).encode() not in used:
            file.unlink()
    if not uses_packs:  # only a store that the git program wrote has packs
        shutil.rmtree(store.path / "objects/pack", ignore_errors=True)


def _files_in_use() -> set[tuple[int, int]]:
    """Return the files that this process has open. Opening and closing one again would release its SQLite locks."""
    found = set()
    for descriptor in Path("/dev/fd").iterdir():
        with contextlib.suppress(OSError):
            status = os.fstat(int(descriptor.name))
            found.add((status.st_dev, status.st_ino))
    return found


def _save_tree(objects: DiskObjectStore, folder: str, listing: _Listing, index: _Index) -> str:
    tree = Tree()
    for name, status in listing.items():
        tree.add(os.fsencode(name), _git_mode(status.st_mode), ObjectID(index[folder + name][:_ID_LENGTH].encode()))
    return _save_object(objects, tree)


def _save_object(objects: DiskObjectStore, item: Blob | Tree) -> str:
    try:
        objects.add_object(item)
    except FileLocked as locked:  # this process holds the store's lock, so a killed one left that file
        Path(os.fsdecode(locked.lockfilename)).unlink()
        objects.add_object(item)
    return item.id.decode()


def _open_objects(store: SnapshotStore) -> contextlib.closing[DiskObjectStore]:
    return contextlib.closing(DiskObjectStore(store.path / "objects", loose_compression_level=1))


def _read_index(store: SnapshotStore) -> _Index:
    """The index is only a cache, which saves reading the files that have not changed."""
    try:
        index: _Index = json.loads(store.index_file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return index


def _git_mode(mode: int) -> int:
    """Unlike git, keep a file's permissions, so that a private file is restored as one."""
    return stat.S_IFMT(mode) | (mode & 0o777 if stat.S_ISREG(mode) else 0)


def _changes(objects: DiskObjectStore, old: str, new: str) -> Iterator[TreeChange]:
    """Yield the changes of content, type or executable bit. A snapshot that git wrote has no other permissions."""

    def identity(entry: TreeEntry | None) -> object:
        return entry and (entry.sha, stat.S_IFMT(entry.mode), entry.mode & stat.S_IXUSR)

    changes = tree_changes(objects, ObjectID(old.encode()), ObjectID(new.encode()), change_type_same=True)
    return (change for change in changes if identity(change.old) != identity(change.new))


def _path_of(change: TreeChange) -> str:
    entry = change.new or change.old
    assert entry is not None
    return os.fsdecode(entry.path)


def _overlapping(paths: list[str], unsaved: set[str]) -> set[str]:
    """Return the paths that are unsaved, are inside an unsaved folder, or contain something unsaved."""
    parents_of_unsaved = {str(folder) for path in unsaved for folder in PurePosixPath(path).parents}
    return {
        path
        for path in paths
        if path in parents_of_unsaved or unsaved.intersection([path, *map(str, PurePosixPath(path).parents)])
    }
