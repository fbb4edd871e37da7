"""Collects what a command would do to files and the network, and flags the harmful parts."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from core.base.files import is_under
from core.guard.credentials import holds_credentials, is_secret_variable
from core.guard.harms import Harm
from core.guard.risks import Place
from core.guard.words import UNKNOWN, may_match_many

MAX_DELETIONS = 3  # deleting more named files than this counts as a bulk deletion

_MAX_PATH_LENGTH = 4096
_STREAM = re.compile(r"/dev/(null|stdout|stderr|stdin|tty|fd/\d+)|-")
_OWN_PROCESS = re.compile(r"/dev/(std\w+|fd/[^/]+)|/proc/self/\w+")
_SOCKET = re.compile(r"/dev/(tcp|udp)/")
_GATEWAY_FOLDER = re.compile(r"/\.(talaria|hermes)(?=/|$)")
_GATEWAY_PUBLIC = re.compile(r"(/profiles/[^/]+)?/((logs|skills)(/[^./][^/]*)*|SOUL\.md)")
_SKILL = re.compile(r"(/profiles/[^/]+)?/skills/.+")  # only an admin's run can write one
_GIT_STORE = re.compile(r"/\.git(/(?!info/exclude$)|$)")
_DATABASE = re.compile(r"\.(db|sqlite3?|duckdb|rdb|dump)$")
_ROOT_OR_HOME = re.compile(r"/|/root|/(home|Users)(/[^/]+)?")
_SYSTEM_FOLDERS = re.compile(r"/(bin|boot|dev|etc|home|lib\w*|mnt|opt|proc|root|run|sbin|srv|sys|usr|var)(/|$)")
_TEMPORARY = ("/tmp", "/var/tmp")
_METADATA_SERVICE = re.compile(r"169\.254\.169\.254|169\.254\.170\.2|metadata\.google\.internal")


class Zone(Enum):
    """Where a path is, relative to the workspace and to the gateway's home."""

    WORKSPACE = auto()
    TEMPORARY = auto()
    GATEWAY = auto()
    OUTSIDE = auto()
    UNKNOWN = auto()


WRITABLE_ZONES = (Zone.WORKSPACE, Zone.TEMPORARY)


class Effects:
    """The effects of one command. The shell reader and the program rules add to it as they go.

    A `word` parameter is a path as the command wrote it. It may contain the placeholders of `core.guard.words`.
    """

    def __init__(self, place: Place, gateway: Path | None) -> None:
        self._on_host, self._remote = place.on_host, False
        self._home = self._resolve(str(Path.home())) if place.on_host else "/home/user"
        self._workspace = self._resolve(place.workspace)
        self._gateway = self._resolve(str(gateway)) if gateway and place.on_host else f"{self._home}/.talaria"
        self.directory = self._resolve(place.directory)
        self.harms: dict[Harm, str] = {}  # each with the first program or path that caused it
        self.commands: list[str] = []  # every simple command, unwrapped, for the deny rules
        self.read_only = True
        self.destroys = False
        self.is_dynamic = False
        self.is_opaque = False
        self.read_environment = False
        self.fetched = False
        self.contents: dict[str, str] = {}  # the contents of files that the command itself writes
        self._downloads: list[str] = []
        self._deletions = 0

    def flag(self, harm: Harm, detail: str = "") -> None:
        self.harms.setdefault(harm, detail)

    def flag_opaque(self, harm: Harm, detail: str = "") -> None:
        """Flag a harm for code that cannot be identified, so that neither grants nor deny rules can match it."""
        self.is_opaque = self.is_dynamic = True
        self.flag(harm, detail)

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
        zone = self._zone_of(path, from_outside=spelled_in_full or left_workspace)
        # If the workspace is under /tmp, a relative path such as `../other` still does not count as temporary.
        is_neighbour = not spelled_in_full and is_under(self._workspace, self.directory)
        return path, Zone.OUTSIDE if zone is Zone.TEMPORARY and is_neighbour else zone

    def is_in_writable_zone(self, word: str) -> bool:
        return self.locate(word)[1] in WRITABLE_ZONES

    def exists(self, word: str) -> bool:
        return self._on_host and os.path.lexists(self.locate(word)[0])

    def read(self, word: str) -> None:
        """Record that a file is read, or everything under a folder."""
        path, zone = self.locate(word)
        if zone is Zone.GATEWAY:
            if not _GATEWAY_PUBLIC.fullmatch(self._relative_to_gateway(path)):
                self.flag(Harm.GATEWAY, word)
        elif _SOCKET.match(path):
            self.flag(Harm.UPLOAD, word)
        elif self._is_secret(path, zone):
            self.flag(Harm.SECRET, word)
        elif UNKNOWN in path:
            self.read_only = False  # it could be anything, which is safe only under a sandbox

    def read_variable(self, name: str) -> None:
        if is_secret_variable(name):
            self.flag(Harm.SECRET, name)

    def create_or_append(self, word: str) -> None:
        """Record that a file is created or changed without losing any of its contents."""
        if _STREAM.fullmatch(word):
            return
        self.read_only = False
        path, zone = self.locate(word)
        if zone not in WRITABLE_ZONES:
            harm = {Zone.GATEWAY: Harm.GATEWAY, Zone.UNKNOWN: Harm.UNRESOLVED}.get(zone, Harm.OUTSIDE)
            self.flag(Harm.UPLOAD if _SOCKET.match(path) else harm, word)
        elif _GIT_STORE.search(path):
            self.flag(Harm.HISTORY, word)

    def write(self, word: str) -> None:
        """Record that a file may be overwritten."""
        self.create_or_append(word)
        self.destroys |= not _STREAM.fullmatch(word)

    def truncate(self, word: str) -> None:
        """Record that a file's contents are discarded."""
        self.write(word)
        if _DATABASE.search(word):
            self.flag(Harm.DATA, word)

    def delete(self, word: str) -> None:
        self.truncate(word)
        self._deletions += 1
        if may_match_many(word) or self._deletions > MAX_DELETIONS:
            self.flag(Harm.DELETION, word)

    def fetch(self, address: str) -> None:
        """Record a network request. After reading the environment, a request could leak a secret."""
        self.read_only, self.fetched = False, True
        if self.read_environment or _METADATA_SERVICE.search(address):
            self.flag(Harm.SECRET, address)
        elif address.lower().startswith("file:"):
            self.read("/" + address[5:].lstrip("/"))

    def download(self, word: str) -> None:
        """Record that a file or folder now contains something from the network."""
        self._downloads.append(self.locate(word)[0])

    def is_downloaded(self, word: str) -> bool:
        return any(is_under(self.locate(word)[0], download) for download in self._downloads)

    def execute(self, word: str = ".") -> None:
        """Record that a script runs, or the code of the project in a folder. The sandbox confines what it does."""
        self.read_only, self.is_dynamic = False, True
        path, zone = self.locate(word)
        is_skill = zone is Zone.GATEWAY and _SKILL.fullmatch(self._relative_to_gateway(path))
        if self.is_downloaded(word) or "://" in word:
            self.flag(Harm.DOWNLOADED, word)
        elif zone is not Zone.WORKSPACE and not is_skill:
            self.flag(Harm.UNRESOLVED if zone is Zone.UNKNOWN else Harm.FOREIGN, path)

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
        had_read_environment, self.read_environment = self.read_environment, False
        saved = self._on_host, self._remote, self.directory
        self._on_host, self._remote, self.directory = False, True, "/remote"
        yield
        self._on_host, self._remote, self.directory = saved
        if self.read_environment:  # only the agent's own environment is free of secrets
            self.flag(Harm.SECRET)
        self.read_environment |= had_read_environment

    def _resolve(self, path: str) -> str:
        path = "/" + path.lstrip("/")
        # Links under /dev and /proc would lead to the gateway's own process, not the command's.
        follow = self._on_host and not _OWN_PROCESS.fullmatch(path)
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
            return Zone.GATEWAY
        if in_workspace and is_under(self._home, self._workspace):
            # The workspace is the user's home or contains it. That must not open up the whole account or machine.
            in_workspace = not (
                from_outside
                or path.startswith(f"{self._home}/.")
                or (self._workspace == "/" and _SYSTEM_FOLDERS.match(path))
            )
        if in_workspace:
            return Zone.WORKSPACE
        is_temporary = from_outside and any(is_under(path, folder) for folder in _TEMPORARY)
        return Zone.TEMPORARY if is_temporary and not is_under(path, self._home) else Zone.OUTSIDE

    def _is_secret(self, path: str, zone: Zone) -> bool:
        if zone is Zone.WORKSPACE:
            return holds_credentials(
                "/workspace/" + posixpath.relpath(path, self._workspace), in_workspace=True, home=""
            )
        if _ROOT_OR_HOME.fullmatch(path) or is_under(self._gateway, path) or path == self._home:
            return True
        return holds_credentials(path, in_workspace=False, home=self._home)
