"""Unpacks a backup into an empty folder. The file may come from anyone, so nothing in it is trusted."""

import contextlib
import json
import os
import shutil
import sqlite3
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from core.base.errors import ConfigError, UserError
from core.base.text import Phrase, code
from core.kanban.service import BOARDS
from core.storage.schema import MAIN_SCHEMA, migrate
from gateway.backup.archive import FORMAT_VERSION, MANIFEST, ArchiveKind, Manifest
from gateway.tty.progress import Progress

ALWAYS_ALLOWED_BYTES = 2**30  # the ratio below applies only above this unpacked size
MAX_EXPANSION_RATIO = 100

_MAX_METADATA_BYTES = 4096  # for a manifest or a link's target
_DISK_BLOCK_BYTES = 4096  # the space that even an empty file takes
_IMPORT_COMMANDS = {"home": "talaria import", "profile": "talaria profile import"}


class Archive:
    """A backup file whose manifest and member names have been checked."""

    def __init__(self, path: Path, kind: ArchiveKind) -> None:
        self._path = path
        with self._open() as archive:
            if MANIFEST not in archive.namelist():
                raise UserError(
                    "{path} is not a Talaria backup. If it is Hermes's, unpack it and run {command}.",
                    path=str(path),
                    command=code("talaria migrate hermes --from FOLDER"),
                )
            self._members = [member for member in archive.infolist() if member.filename != MANIFEST]
            for member in archive.infolist():
                _check_member(member)
            self.manifest = self._read_manifest(archive)
        if self.manifest.kind != kind:
            raise UserError("That archive is for {command}.", command=code(_IMPORT_COMMANDS[self.manifest.kind]))

    def unpack(self, folder: Path, progress: Progress, *, any_size: bool) -> list[str]:
        """Extract the files and check the databases. Returns the links that were left out. This blocks."""
        self._check_size(folder, any_size)
        links = [member for member in self._members if _is_link(member)]
        with self._open() as archive:
            for count, member in enumerate(self._members):
                progress(Phrase("Unpacked {count} of {total}…", count=count, total=len(self._members)))
                if not _is_link(member):
                    _extract(archive, member, folder / member.filename)
            for name in ("talaria.db", "kanban.db", "profiles/*/talaria.db"):
                for database in folder.glob(name):
                    _check_database(database, str(database.relative_to(folder)))
            return _make_links(archive, links, folder.resolve())

    def _read_manifest(self, archive: ZipFile) -> Manifest:
        with archive.open(MANIFEST) as file:
            manifest = json.loads(file.read(_MAX_METADATA_BYTES))
        if manifest["format"] > FORMAT_VERSION:
            raise UserError("{path} was written by a newer Talaria. Upgrade to open it.", path=str(self._path))
        if manifest["kind"] not in _IMPORT_COMMANDS:
            raise BadZipFile(MANIFEST)
        return Manifest(manifest["kind"], str(manifest["profile"]), str(manifest["path"]))

    def _check_size(self, folder: Path, any_size: bool) -> None:
        """Reject an archive that would not fit on the disk, or that expands suspiciously.

        The sizes in the headers can be relied on, because `zipfile` never reads more than they state.
        """
        size = sum(member.file_size + _DISK_BLOCK_BYTES for member in self._members)
        if size > (free := shutil.disk_usage(folder).free):
            raise UserError("It unpacks to {size} MB, and {free} MB are free.", size=size >> 20, free=free >> 20)
        if not any_size and size > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION_RATIO * self._path.stat().st_size):
            raise UserError(
                "It unpacks to {size} MB, over {limit} times its size. If that is right, add --any-size.",
                size=size >> 20,
                limit=MAX_EXPANSION_RATIO,
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(self._path) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise UserError(
                "{path} is damaged, or not a zip file: {cause}.", path=str(self._path), cause=str(error)
            ) from None
        except OSError as error:
            raise UserError("Cannot unpack {path}: {cause}.", path=str(self._path), cause=str(error)) from None


def _is_link(member: ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)  # the upper bits hold the Unix file mode


def _check_member(member: ZipInfo) -> None:
    path = PurePosixPath(member.filename)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UserError("The archive holds {name}, which is outside its folder.", name=code(member.filename[:200]))
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # `zipfile` expands the others with no bound
        raise UserError("{name} is compressed in a way that Talaria does not use.", name=code(member.filename[:200]))


def _extract(archive: ZipFile, member: ZipInfo, path: Path) -> None:
    (path if member.is_dir() else path.parent).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not member.is_dir():
        with archive.open(member) as packed, path.open("xb") as file:
            shutil.copyfileobj(packed, file, 2**20)
        path.chmod(0o600 | (member.external_attr >> 16 & stat.S_IXUSR))


def _make_links(archive: ZipFile, links: list[ZipInfo], folder: Path) -> list[str]:
    """Create the safe links, and return the names of the others.

    Links are created last, so that no file is written through one.
    """
    created, skipped = [], []
    for member in links:
        path = folder / member.filename
        if path.parent.is_dir() and os.path.realpath(path.parent) == str(path.parent) and not os.path.lexists(path):
            with archive.open(member) as target:
                path.symlink_to(os.fsdecode(target.read(_MAX_METADATA_BYTES)))
            created.append(path)
        else:
            skipped.append(member.filename)
    escaping = [path for path in created if not _stays_within(path, folder)]
    for path in escaping:
        path.unlink()
    return [*skipped, *(str(path.relative_to(folder)) for path in escaping)]


def _stays_within(link: Path, folder: Path) -> bool:
    """Whether a link's target is within its own part of the home, such as `skills` or `workspaces`."""
    parts = link.relative_to(folder).parts
    depth = 3 if parts[0] == "profiles" else 1
    area = folder.joinpath(*parts[:depth])
    return (
        len(parts) > depth and not link.readlink().is_absolute() and Path(os.path.realpath(link)).is_relative_to(area)
    )


def _check_database(path: Path, name: str) -> None:
    """Upgrade a database's schema and check its integrity."""
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
            migrate(connection, BOARDS if path.name == "kanban.db" else MAIN_SCHEMA, path)
            (result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except ConfigError as error:
        raise UserError("{error}", error=str(error).replace(str(path), name)) from None
    except sqlite3.DatabaseError as error:
        result = str(error)
    if result != "ok":
        raise UserError("The archive's {name} is damaged: {cause}.", name=name, cause=result)
