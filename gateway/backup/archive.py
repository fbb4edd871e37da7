"""Writes a home or a profile to a zip file. The gateway can keep running meanwhile."""

import contextlib
import io
import json
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from core.base.errors import UserError
from core.base.files import report_write_errors
from core.base.home import Home
from core.base.text import Phrase
from core.storage.snapshot import SIDE_FILES, snapshot
from gateway import VERSION
from gateway.backup import profile_secrets
from gateway.tty.progress import Progress

MANIFEST = "talaria-backup.json"
FORMAT_VERSION = 1
MAX_NAME_BYTES = 3500  # with the home's path before it, a longer one could not be restored

ArchiveKind = Literal["home", "profile"]

_PROFILE_PREFIX = r"(profiles/[^/]+/)?"
_OWN_DATABASE = re.compile(_PROFILE_PREFIX + r"talaria\.db|kanban\.db")
_TEMPORARY = _PROFILE_PREFIX + r"(run|locks|logs|backups|checkpoints|cache/(?!images$)[^/]+)|(.*/)?\.draft-[^/]*"
_EXCLUDED = {
    "home": re.compile(rf"{_TEMPORARY}|{MANIFEST}"),
    "profile": re.compile(
        rf"{_TEMPORARY}|{MANIFEST}|\.env|auth\.json|platforms|profiles|kanban(\.db.*)?|active_profile"
    ),
}
_FOLLOWED_LINKS = re.compile(_PROFILE_PREFIX + r"[^/]+")  # top-level entries, which only the owner can make links
_SQLITE_HEADER = b"SQLite format 3\0"
_MIN_ZIP_DATE = (1980, 1, 1, 0, 0, 0)  # the earliest that a zip file can store


@dataclass(frozen=True)
class Manifest:
    """Describes a backup. It is stored in the zip file as `MANIFEST`."""

    kind: ArchiveKind
    profile: str
    path: str  # the home's path when the backup was made
    version: str = VERSION
    format: int = FORMAT_VERSION


@dataclass
class PackResult:
    """How many files were packed, and the names of those that could not be read."""

    files: int = 0
    unreadable: list[str] = field(default_factory=list)


def pack(home: Home, kind: ArchiveKind, output: Path, progress: Progress) -> PackResult:
    """Write a backup to `output`, atomically and readable only by its owner. This blocks."""
    if not (home.path.exists() or home.config_file.exists()):
        raise UserError("There is nothing in {path} yet.", path=str(home.path))
    if output.exists():
        raise UserError("{path} is there already. Name another file with --output.", path=str(output))
    with report_write_errors(output), tempfile.TemporaryDirectory(dir=output.parent, prefix=".draft-") as scratch:
        with (draft := Path(scratch, "backup.zip")).open("wb") as file:
            with ZipFile(file, "w", ZIP_DEFLATED) as archive:
                archive.writestr(MANIFEST, json.dumps(asdict(Manifest(kind, home.profile, str(home.path)))))
                packer = _Packer(archive, home.path, kind, Path(scratch), progress)
                packer.add_home(home)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(0o600)
        draft.rename(output)
    return packer.result


@dataclass
class _Packer:
    """Adds a home's files to a zip file.

    It opens them by folder descriptor, because a command in a workspace could swap a file for a link to a secret.
    """

    archive: ZipFile
    root: Path
    kind: ArchiveKind
    scratch: Path
    progress: Progress
    result: PackResult = field(default_factory=PackResult)

    def add_home(self, home: Home) -> None:
        if home.config_file.parent != home.path:
            self.archive.write(home.config_file, "config.yaml")
        if home.path.exists():
            with _closing_descriptor(os.open(home.path, os.O_RDONLY)) as folder:
                self._add_folder(folder, "")

    def _add_folder(self, folder: int, prefix: str) -> None:
        side_files: set[str] = set()
        for entry in sorted(os.listdir(folder)):
            name = prefix + entry
            if _EXCLUDED[self.kind].fullmatch(name) or entry in side_files:
                continue
            try:
                if self._add(folder, entry, name):
                    side_files |= {entry + suffix for suffix in SIDE_FILES}
            except FileNotFoundError:
                continue  # it was deleted while the folder was being read
            except (PermissionError, UnicodeEncodeError, RecursionError, UserError):
                if _OWN_DATABASE.fullmatch(name):
                    raise
                self.result.unreadable.append(os.fsencode(name).decode(errors="replace"))

    def _add(self, folder: int, entry: str, name: str) -> bool:
        """Add one file, link or folder. Returns True for an SQLite database, whose snapshot covers its side files."""
        if len(name.encode()) > MAX_NAME_BYTES:  # `encode` raises for a name that a zip file cannot store
            raise UserError("The path is too long.")
        follow_link = bool(_FOLLOWED_LINKS.fullmatch(name))
        status = os.stat(entry, dir_fd=folder, follow_symlinks=follow_link)
        if stat.S_ISLNK(status.st_mode):
            self.archive.writestr(_header(name, status), os.fsencode(os.readlink(entry, dir_fd=folder)))
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return False
        flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_link else os.O_NOFOLLOW)
        with _closing_descriptor(os.open(entry, flags, dir_fd=folder)) as opened:
            if stat.S_ISDIR(status.st_mode):
                self.archive.writestr(_header(f"{name}/", status), b"")
                self._add_folder(opened, f"{name}/")
                return False
            if os.pread(opened, len(_SQLITE_HEADER), 0) != _SQLITE_HEADER:
                with open(opened, "rb", closefd=False) as file:
                    self._add_file(name, status, self._exportable(name, file))
                return False
            copy = self.scratch / "copy.db"
            snapshot(self.root / name, copy)
            if not os.path.samestat(status, (self.root / name).stat()):
                raise FileNotFoundError(name)  # SQLite opened it by path, and it was swapped meanwhile
        if (self.kind, name) == ("profile", "talaria.db"):
            profile_secrets.delete_sign_ins(copy)
        with copy.open("rb") as file:
            self._add_file(name, status, file)
        return True

    def _exportable(self, name: str, file: BinaryIO) -> BinaryIO:
        if (self.kind, name) == ("profile", "webhook_subscriptions.json"):
            return io.BytesIO(profile_secrets.without_route_secrets(file.read()))
        return file

    def _add_file(self, name: str, status: os.stat_result, file: BinaryIO) -> None:
        self.progress(Phrase("Packed {count} files…", count=self.result.files))
        with self.archive.open(_header(name, status), "w", force_zip64=True) as member:
            shutil.copyfileobj(file, member, 2**20)
        self.result.files += 1


def _header(name: str, status: os.stat_result) -> ZipInfo:
    header = ZipInfo(name, max(_MIN_ZIP_DATE, time.localtime(min(status.st_mtime, time.time()))[:6]))
    header.external_attr, header.compress_type = status.st_mode << 16, ZIP_DEFLATED
    return header


@contextlib.contextmanager
def _closing_descriptor(number: int) -> Iterator[int]:
    try:
        yield number
    finally:
        os.close(number)
