"""A home or a profile as a zip file, made while the gateway runs."""

import contextlib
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
from gateway.tty.progress import Progress

MANIFEST = "talaria-backup.json"
FORMAT_VERSION = 1
_OWN_DATABASE = re.compile(r"(profiles/[^/]+/)?talaria\.db|kanban\.db")

ArchiveKind = Literal["home", "profile"]

_PROFILE_PREFIX = r"(profiles/[^/]+/)?"
_TEMPORARY = _PROFILE_PREFIX + r"(run|logs|backups|checkpoints|cache/(?!images$)[^/]+)|(.*/)?\.draft-[^/]*"
_EXCLUDED = {
    "home": re.compile(rf"{_TEMPORARY}|{MANIFEST}"),
    "profile": re.compile(rf"{_TEMPORARY}|{MANIFEST}|\.env|auth\.json|profiles|kanban(\.db.*)?|active_profile"),
}
_FOLLOWED_LINKS = re.compile(_PROFILE_PREFIX + r"[^/]+")  # only the home's owner can put a link there
_SQLITE_HEADER = b"SQLite format 3\0"
_MIN_ZIP_DATE = (1980, 1, 1, 0, 0, 0)  # that a zip file can hold


@dataclass(frozen=True)
class Manifest:
    kind: ArchiveKind
    profile: str
    path: str  # where it was
    version: str = VERSION
    format: int = FORMAT_VERSION


@dataclass
class PackResult:
    files: int = 0
    unreadable: list[str] = field(default_factory=list)


def pack(home: Home, kind: ArchiveKind, output: Path, progress: Progress) -> PackResult:
    """The file appears whole or not at all, and only its owner can read it. It blocks."""
    if not (home.path.exists() or home.config_file.exists()):
        raise UserError("There is nothing in {path} yet.", path=str(home.path))
    if output.exists():
        raise UserError("{path} is there already. Name another file with --output.", path=str(output))
    with report_write_errors(output), tempfile.TemporaryDirectory(dir=output.parent, prefix=".draft-") as scratch:
        with (draft := Path(scratch, "backup.zip")).open("wb") as file:
            with ZipFile(file, "w", ZIP_DEFLATED) as archive:
                archive.writestr(MANIFEST, json.dumps(asdict(Manifest(kind, home.profile, str(home.path)))))
                packer = _Packer(archive, home.path, _EXCLUDED[kind], Path(scratch), progress)
                packer.add_home(home)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(0o600)
        draft.rename(output)
    return packer.result


@dataclass
class _Packer:
    """It walks by descriptors, since a command in a workspace could swap a file for a link to a secret."""

    archive: ZipFile
    root: Path
    excluded: re.Pattern[str]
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
        copied_whole: set[str] = set()
        for entry in sorted(os.listdir(folder)):
            name = prefix + entry
            if self.excluded.fullmatch(name) or entry in copied_whole:
                continue
            try:
                if self._add(folder, entry, name):
                    copied_whole |= {entry + suffix for suffix in SIDE_FILES}
            except FileNotFoundError:
                continue  # it went while the folder was being read
            except (PermissionError, UnicodeEncodeError, RecursionError, UserError):
                if _OWN_DATABASE.fullmatch(name):
                    raise
                self.result.unreadable.append(os.fsencode(name).decode(errors="replace"))

    def _add(self, folder: int, entry: str, name: str) -> bool:
        """Whether it was a database."""
        name.encode()  # a zip file's names are UTF-8
        follows = bool(_FOLLOWED_LINKS.fullmatch(name))
        status = os.stat(entry, dir_fd=folder, follow_symlinks=follows)
        if stat.S_ISLNK(status.st_mode):
            self.archive.writestr(_header(name, status), os.fsencode(os.readlink(entry, dir_fd=folder)))
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return False
        flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follows else os.O_NOFOLLOW)
        with _closing_descriptor(os.open(entry, flags, dir_fd=folder)) as opened:
            if stat.S_ISDIR(status.st_mode):
                self.archive.writestr(_header(f"{name}/", status), b"")
                self._add_folder(opened, f"{name}/")
                return False
            if os.pread(opened, len(_SQLITE_HEADER), 0) != _SQLITE_HEADER:
                with open(opened, "rb", closefd=False) as file:
                    self._add_file(name, status, file)
                return False
            snapshot(self.root / name, copy := self.scratch / "copy.db")
            if not os.path.samestat(status, (self.root / name).stat()):
                raise FileNotFoundError(name)
        with copy.open("rb") as file:
            self._add_file(name, status, file)
        return True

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
