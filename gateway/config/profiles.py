"""Loads each profile from its home, and again when its files change."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from core.files import expanded, replace_file
from core.home import DEFAULT_PROFILE, Home, variable
from core.refusal import BadConfig, Refusal
from core.secrets import Secrets, names_a_secret
from core.settings.profiles import Profile
from core.storage.locks import lock_folder
from gateway.config import files, keys
from gateway.config.keys import Key
from gateway.config.spellings import Data, plugin_names, respell
from gateway.config.yaml_reading import parse_yaml

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PARAMETER = re.compile(r"(?:[?&]|^--)([\w-]+)=(?!\$\{)([^&#\s]+)")  # of an address, or of an MCP server's program

Stamp = tuple[tuple[int, int, int] | None, ...]
Changes = Mapping[str | Key, object]
Drafts = Mapping[Path, str]

_NO_DRAFTS: Drafts = {}


def find_home(environ: Mapping[str, str], profile: str | None = None) -> Home:
    """The named profile's, else the active one's."""
    root = expanded(environ.get("TALARIA_HOME") or "~/.talaria").absolute()
    name = profile or variable(environ, "PROFILE") or files.read_text(root / "active_profile").strip()
    return _existing(Home(root), name.lower() or DEFAULT_PROFILE)


def hermes_home(environ: Mapping[str, str]) -> Path:
    return expanded(environ.get("HERMES_HOME") or str(Path(environ.get("HOME") or Path.home(), ".hermes")))


def _existing(home: Home, name: str) -> Home:
    if name != DEFAULT_PROFILE and name not in home.profiles():
        known = ", ".join(home.profiles())
        raise Refusal("There is no profile named {name}. The profiles are: {known}.", name=name, known=known)
    return home.of(name)


class ProfileFiles:
    def __init__(self, home: Home, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._home, self._secrets = home, secrets
        self._environ = {**environ, **credentials(environ)}
        self._loaded: dict[str, Profile] = {}
        self._stamps: dict[str, Stamp] = {}
        self._found: dict[str, list[Path]] = {}  # the files of each last good reading

    def get(self, name: str) -> Profile:
        if name not in self._loaded:
            self._load(_existing(self._home, name))
        return self._loaded[name]

    def peek(self, section: str, profile: str = "") -> Data:
        home = self._home.of(profile or self._home.profile)
        config = self.config(home, self.env(home))
        return config[section] if isinstance(config.get(section), dict) else {}

    def refresh(self) -> list[str]:
        faults = []
        for name, profile in list(self._loaded.items()):
            if _stamp(profile.home) == self._stamps[name]:
                continue
            if name != self._home.profile and name not in self._home.profiles():
                del self._loaded[name]
                continue
            try:
                self._load(profile.home, needing=self._found[name])
            except BadConfig as error:
                faults.append(str(error))
        return faults

    def edit(self, name: str, changes: Changes, variables: Mapping[str, str | None] | None = None) -> None:
        home = _existing(self._home, name)
        home.create()
        with lock_folder(home.path):  # so that edits made at the same moment all last
            drafts = self._drafts(home, changes, variables or {})
            edited = self.read(home, drafts)
            for path, text in drafts.items():
                if text != files.read_text(path):
                    replace_file(path, text)
            self._stamps[name] = _stamp(home)
            self._keep(edited)

    def rehearse(self, home: Home, changes: Changes, variables: Mapping[str, str | None]) -> Profile:
        """The profile as `edit` would leave it."""
        return self.read(home, self._drafts(home, changes, variables))

    def env(self, home: Home, drafts: Drafts = _NO_DRAFTS) -> dict[str, str]:
        return self._environ | files.parse_env(_text(home.env_file, drafts), home.env_file)

    def config(self, home: Home, env: Mapping[str, str], drafts: Drafts = _NO_DRAFTS) -> Data:
        """In Talaria's spelling, and not yet validated."""
        return respell(files.expand(parse_yaml(_text(home.config_file, drafts), home.config_file), env))

    def read(self, home: Home, drafts: Drafts = _NO_DRAFTS) -> Profile:
        """The profile as it is on disk, or as it would be with these texts for its files."""
        from gateway.config.layers import settle  # commands that need no settings start faster without pydantic
        from gateway.plugins import load_plugins

        env = self.env(home, drafts)
        config = self.config(home, env, drafts)
        self._secrets.add(_secrets_in([env, config], env))
        platforms, plugins = load_plugins(plugin_names(config))
        return Profile(home, settle(config, env, home.config_file, platforms), env, platforms, plugins)

    def _drafts(self, home: Home, changes: Changes, variables: Mapping[str, str | None]) -> Drafts:
        from gateway.config.editing import edited_config, edited_env

        by_key = {keys.parse(key) if isinstance(key, str) else key: value for key, value in changes.items()}
        return {
            home.config_file: edited_config(home.config_file, by_key),
            home.env_file: edited_env(home.env_file, {**dict.fromkeys(self._overriding(home, by_key)), **variables}),
        }

    def _overriding(self, home: Home, changed: Iterable[Key]) -> Iterator[str]:
        """The variables in `.env` that would keep a change from taking effect."""
        from gateway.config.layers import variable_keys
        from gateway.plugins import load_plugins

        options = [key for key in changed if key[0] == "platforms" and len(key) >= len(("platforms", "NAME", "option"))]
        if not options:
            return
        env = self.env(home)
        platforms, _ = load_plugins(plugin_names(self.config(home, env)))
        for name, twin in variable_keys(env, platforms)[0].items():
            if any(keys.is_under(twin, key) for key in options):
                if self._environ.get(name):
                    raise Refusal("The environment variable {name} overrides that setting. Change it there.", name=name)
                yield name

    def _load(self, home: Home, needing: Iterable[Path] = ()) -> None:
        """A file that has gone, as one does while some editors save it, must not bring back the defaults."""
        self._stamps[home.profile] = _stamp(home)
        for path in needing:
            if not path.exists():
                raise BadConfig("Cannot read {path}: {cause}.", path=str(path), cause=os.strerror(errno.ENOENT))
        self._keep(self.read(home))

    def _keep(self, profile: Profile) -> None:
        self._loaded[profile.name] = profile
        self._found[profile.name] = list(filter(Path.exists, (profile.home.config_file, profile.home.env_file)))


def _text(path: Path, drafts: Drafts) -> str:
    return drafts[path] if path in drafts else files.read_text(path)


def _stamp(home: Home) -> Stamp:
    def of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size

    return of(home.config_file), of(home.env_file)


def credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """Each of systemd's `LoadCredential=NAME:…` files stands for the variable NAME."""
    folder = environ.get("CREDENTIALS_DIRECTORY", "")
    if not os.access(folder, os.R_OK):  # `ExecReload` is told of the folder, but not let in
        return {}
    return {file.name: files.read_text(file).strip() for file in Path(folder).glob("[A-Z]*")}


def _secrets_in(value: Any, env: Mapping[str, str], name: str = "") -> Iterator[str]:
    match value:
        case dict():
            for key, item in value.items():
                yield from _secrets_in(item, env, key)
        case list():
            for before, item in pairwise([name, *value]):
                yield from _secrets_in(item, env, str(before) if str(before).startswith("--") else name)
        case str() if name == "key_env":
            yield env.get(value, "")
        case str() | int() if names_a_secret(name) and not str(value).startswith("${"):
            yield str(value).removeprefix("Bearer ")
        case str():
            yield from _URL_PASSWORD.findall(value)
            yield from (given for parameter, given in _PARAMETER.findall(value) if names_a_secret(parameter))
