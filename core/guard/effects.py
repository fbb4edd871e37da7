"""Collects what a command would do to files, and flags what cannot be undone."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from core.base.files import is_under
from core.guard import undo
from core.guard.harms import Harm
from core.guard.rights import Right, RightKind
from core.guard.risks import Place
from core.guard.words import UNKNOWN, may_match_many

_MAX_PATH_LENGTH = 4096
_MAX_SEARCHES = 50  # of the workspace, for one command
_STREAM = re.compile(r"/dev/(null|zero|std\w+|tty|(fd|pts|tcp|udp)/.+)|/proc/self/.*|-")
_DISK = re.compile(r"/dev/([shv]d[a-z]|xvd|nvme|mmcblk|disk|mapper/)")
_GATEWAY_FOLDER = re.compile(r"/\.(talaria|hermes)(?=/|$)")
_GATEWAY_PUBLIC = re.compile(r"(/profiles/[^/]+)?/((logs|skills)(/[^./][^/]*)*|SOUL\.md)")
_GIT_STORE = re.compile(r"/\.git(/(?!info/exclude$|.*\.lock$)|$)")
_SYSTEM_FOLDERS = re.compile(r"/(bin|boot|dev|etc|home|lib\w*|mnt|opt|proc|root|run|sbin|srv|sys|usr|var)(/|$)")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


class Zone(Enum):
    """Where a path is, relative to the workspace and to the gateway's home."""

    WORKSPACE = auto()
    TEMPORARY = auto()
    GATEWAY = auto()
    OUTSIDE = auto()
    UNKNOWN = auto()


class Effects:
    """The effects of one command. The shell reader and the program rules add to it as they go.

    A `word` parameter is a path as the command wrote it. It may contain the placeholders of `core.guard.words`.
    """

    def __init__(self, place: Place, gateway: Path) -> None:
        self._place, self._on_host, self._remote = place, place.on_host, False
        self._home = self._resolve(place.home or str(Path.home()))
        self._workspace = self._resolve(place.workspace)
        self._gateway = self._resolve(str(gateway)) if place.on_host else f"{self._home}/.talaria"
        self.directory = self._resolve(place.directory)
        self.harms: dict[Harm, str] = {}  # each with the first program or path that caused it
        self.rights: set[Right] = set()  # without these, the sandbox would refuse it
        self.commands: list[str] = []  # every simple command, unwrapped, for the deny rules
        self.is_dynamic = False
        self.is_opaque = False
        self.contents: dict[str, str] = {}  # the contents of files that the command itself writes
        self._searches = 0

    def flag(self, harm: Harm, detail: str = "") -> None:
        self.harms.setdefault(harm, detail)

    def mark_opaque(self) -> str:
        """Record that it runs code that cannot be identified, which neither grants nor deny rules can match."""
        self.is_opaque = self.is_dynamic = True
        return UNKNOWN

    def locate(self, word: str) -> tuple[str, Zone]:
        """Return the absolute path that a word refers to, and its zone."""
        if len(word) + len(self.directory) > _MAX_PATH_LENGTH:
            return UNKNOWN, Zone.UNKNOWN
        spelled_in_full = word.startswith(("/", "~"))
        if word.startswith("~"):
            user, slash, rest = word[1:].partition("/")
            word = (f"/home/{user}" if user else self._home) + slash + rest
        path = word if word.startswith(UNKNOWN) else posixpath.join(self.directory, word)
        if path.startswith(UNKNOWN):
            return path, Zone.GATEWAY if _GATEWAY_FOLDER.search(path) else Zone.UNKNOWN
        path = self._resolve(path)
        left_workspace = not is_under(self.directory, self._workspace)
        return path, self._zone_of(path, from_outside=spelled_in_full or left_workspace)

    def is_outside(self, word: str) -> bool:
        return self.locate(word)[1] in (Zone.OUTSIDE, Zone.GATEWAY)

    def mention(self, word: str) -> None:
        """Record a word that may name a file, to find out whether the command reaches for the gateway's own."""
        path, zone = self.locate(word)
        if any(is_under(path, folder) for folder in self._place.stored):
            return
        if zone is Zone.GATEWAY and not _GATEWAY_PUBLIC.fullmatch(self._relative_to_gateway(path)):
            self.flag(Harm.GATEWAY, word)

    def write(self, word: str, *, in_place: bool = False) -> None:
        """Record that a file is created or changed. Unless that is `in_place`, its folder must be writable."""
        if _STREAM.fullmatch(word):
            return
        path, zone = self.locate(word)
        if zone is Zone.GATEWAY:
            self.flag(Harm.GATEWAY, word)
        elif _DISK.match(path):
            self.flag(Harm.SYSTEM, word)
        elif zone is Zone.WORKSPACE and _GIT_STORE.search(path):
            self.flag(Harm.HISTORY, word)
        elif zone is Zone.OUTSIDE and self._on_host and self._place.confined:
            self._need_write_right(path, in_place=in_place)

    def overwrite(self, word: str) -> None:
        """Record that a file's contents are replaced."""
        self.write(word, in_place=True)
        if not _STREAM.fullmatch(word) and self.locate(word)[1] is Zone.WORKSPACE and self._place.undo:
            self._check_undo(word, recursive=False)

    def delete(self, word: str, *, recursive: bool = False) -> None:
        path, zone = self.locate(word)
        if zone is not Zone.OUTSIDE:
            self.write(word)
        elif os.path.lexists(path) or may_match_many(path):
            self.write(posixpath.dirname(path))
        if zone in (Zone.WORKSPACE, Zone.UNKNOWN):
            self._check_undo(word, recursive=recursive)
        elif zone is not Zone.TEMPORARY and (recursive or self._on_host or self._remote):
            self.flag(Harm.DELETION, word)

    def upload(self, program: str) -> None:
        """Record that data is sent to another machine. Where there is a proxy, that asks instead."""
        if self._place.open_network:
            self.flag(Harm.UPLOAD, program)

    def can_undo_changes_to(self, word: str) -> bool:
        """Whether a file is a temporary one, or is in the workspace and saved by the checkpoint."""
        path, zone = self.locate(word)
        is_saved = zone is Zone.WORKSPACE and self._place.undo and not self._find_unsaved(path, recursive=False)
        return zone is Zone.TEMPORARY or bool(is_saved)

    def change_directory(self, word: str) -> None:
        self.directory = self.locate(word)[0]

    @contextlib.contextmanager
    def preserve_directory(self) -> Iterator[None]:
        directory = self.directory
        yield
        self.directory = directory

    @contextlib.contextmanager
    def on_remote_machine(self) -> Iterator[None]:
        """Treat the enclosed command as running on another machine or in a container, outside the workspace."""
        saved = self._on_host, self._remote, self.directory
        self._on_host, self._remote, self.directory = False, True, "/remote"
        yield
        self._on_host, self._remote, self.directory = saved

    def _check_undo(self, word: str, *, recursive: bool) -> None:
        """Flag the loss of anything in the workspace that neither the checkpoint nor a build could bring back."""
        path, zone = self.locate(word)
        if zone is Zone.UNKNOWN:  # the sandbox keeps it to the workspace, but it may be anywhere there
            path = f"{self._workspace}/{path}"
        if undo.is_build_output(path.removeprefix(self._workspace)):
            return
        if not self._place.undo:
            if recursive or may_match_many(word):
                self.flag(Harm.DELETION, word)
        elif lost := self._find_unsaved(path, recursive=recursive):
            self.flag(Harm.DELETION, lost)

    def _find_unsaved(self, path: str, *, recursive: bool) -> str | None:
        assert self._place.undo
        folder, max_file_bytes = self._resolve(self._place.undo.folder), self._place.undo.max_file_bytes
        self._searches += recursive or may_match_many(path)
        if self._searches > _MAX_SEARCHES:
            return path
        relative = path.removeprefix(self._workspace.rstrip("/"))
        found = undo.find_unsaved(folder.rstrip("/") + relative, max_file_bytes, recursive=recursive)
        return found and posixpath.relpath(found, folder)

    def _need_write_right(self, path: str, *, in_place: bool) -> None:
        """The sandbox can grant only what exists, so a new file needs the nearest folder that does."""
        if any(is_under(path, folder) for folder in self._place.writable):
            return
        target = path if in_place or os.path.isdir(path) else posixpath.dirname(path)  # noqa: PTH112
        while not os.path.lexists(target):
            target = posixpath.dirname(target)
        if target != "/":
            self.rights.add(Right(RightKind.WRITE, target))

    def _resolve(self, path: str) -> str:
        path = "/" + path.lstrip("/")
        # Links under /dev and /proc would lead to the gateway's own process, not the command's.
        follow = self._on_host and not _STREAM.fullmatch(path) and "\0" not in path
        return os.path.realpath(path) if follow else posixpath.normpath(path)

    def _relative_to_gateway(self, path: str) -> str:
        """Return the part of a path below this gateway's home, or below another gateway's."""
        return path.removeprefix(self._gateway) if is_under(path, self._gateway) else _GATEWAY_FOLDER.split(path)[-1]

    def _zone_of(self, path: str, *, from_outside: bool) -> Zone:
        if self._remote:
            return Zone.OUTSIDE
        in_workspace = is_under(path, self._workspace)
        if in_workspace and self._workspace != self._gateway and is_under(self._workspace, self._gateway):
            return Zone.WORKSPACE
        if is_under(path, self._gateway) or _GATEWAY_FOLDER.search(path.removeprefix(self._workspace)):
            is_own = any(is_under(path, each) and is_under(each, self._gateway) for each in self._place.writable)
            return Zone.TEMPORARY if is_own else Zone.GATEWAY
        if in_workspace and self._workspace == "/":
            in_workspace = not _SYSTEM_FOLDERS.match(path)
        if in_workspace:
            return Zone.WORKSPACE
        is_temporary = from_outside and any(is_under(path, folder) for folder in _TEMPORARY)
        return Zone.TEMPORARY if is_temporary and not is_under(path, self._home) else Zone.OUTSIDE
