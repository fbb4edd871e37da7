"""Loads each profile from its home, reloads it when its files change, and edits those files."""

import asyncio
import contextlib
import errno
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from core.base.errors import ConfigError, UserError
from core.base.faults import is_host_fault
from core.base.files import expand_user, replace_file
from core.base.home import DEFAULT_PROFILE, Home, get_env_variable
from core.base.secrets import Secrets, is_secret_name
from core.settings.profiles import Profile
from core.storage.file_locks import lock_folder
from gateway.config import files, keys
from gateway.config.aliases import ConfigData, normalize_aliases, plugin_names
from gateway.config.editing import render_config_edit, render_env_edit
from gateway.config.keys import KeyPath
from gateway.config.yaml_parser import parse_yaml

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PARAMETER = re.compile(r"(?:[?&]|^--)([\w-]+)=(?!\$\{)([^&#\s]+)")  # in a URL, or an MCP server's argument

REWRITE_SECONDS = 60  # how long a file may be empty before the admins are told

FileVersions = tuple[tuple[int, int, int] | None, ...]
Changes = Mapping[str | KeyPath, object]
Drafts = Mapping[Path, str]

_NO_DRAFTS: Drafts = {}


def find_home(environ: Mapping[str, str], profile: str | None = None) -> Home:
    """Return the home of the named profile, or else of the active one."""
    root = expand_user(environ.get("TALARIA_HOME") or "~/.talaria").absolute()
    name = profile or get_env_variable(environ, "PROFILE") or files.read_text(root / "active_profile").strip()
    return _existing_profile_home(Home(root), name.lower() or DEFAULT_PROFILE)


def hermes_home(environ: Mapping[str, str]) -> Path:
    return expand_user(environ.get("HERMES_HOME") or str(Path(environ.get("HOME") or Path.home(), ".hermes")))


def _existing_profile_home(home: Home, name: str) -> Home:
    if name != DEFAULT_PROFILE and name not in home.profiles():
        known = ", ".join(home.profiles())
        raise UserError("There is no profile named {name}. The profiles are: {known}.", name=name, known=known)
    return home.for_profile(name)


class ProfileFiles:
    """Implements `Profiles` on each home's `config.yaml` and `.env`."""

    def __init__(self, home: Home, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._home, self._secrets = home, secrets
        self._environ = {**environ, **_systemd_credentials(environ)}
        self._loaded: dict[str, Profile] = {}
        self._versions: dict[str, FileVersions] = {}
        self._loaded_files: dict[str, list[Path]] = {}  # the files that gave each cached profile its settings
        self._subscribers: set[asyncio.Event] = set()

    def get(self, name: str) -> Profile:
        if name not in self._loaded:
            self._load(_existing_profile_home(self._home, name))
        return self._loaded[name]

    def read_raw_section(self, section: str, profile: str = "") -> ConfigData:
        home = self._home.for_profile(profile or self._home.profile)
        config = self.config(home, self.env(home))
        return config[section] if isinstance(config.get(section), dict) else {}

    def plugin_commands(self) -> Sequence[str]:
        home = self._home
        if home.profile not in self._loaded and not plugin_names(self.config(home, self.env(home))):
            return ()
        return self.get(home.profile).plugins.commands

    def refresh(self) -> list[str]:
        errors = []
        for name, profile in list(self._loaded.items()):
            if _file_versions(profile.home) == self._versions[name]:
                continue
            if name != self._home.profile and name not in self._home.profiles():
                del self._loaded[name]
                continue
            if any(map(_is_being_rewritten, self._loaded_files[name])):
                continue
            try:
                self._load(profile.home, required_files=self._loaded_files[name])
            except ConfigError as error:
                if is_host_fault(error):
                    self._versions[name] = ()  # so that the next refresh reads the files again
                else:
                    errors.append(str(error))
        return errors

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[asyncio.Event]:
        self._subscribers.add(event := asyncio.Event())
        try:
            yield event
        finally:
            self._subscribers.remove(event)

    def edit(self, name: str, changes: Changes, variables: Mapping[str, str | None] | None = None) -> None:
        home = _existing_profile_home(self._home, name)
        home.create()
        with lock_folder(home.path):  # so that concurrent edits do not overwrite each other
            drafts = self._render_drafts(home, changes, variables or {})
            edited = self.read(home, drafts)
            for path, text in drafts.items():
                if text != files.read_text(path):
                    replace_file(path, text)
            self._versions[name] = _file_versions(home)
            self._cache(edited)

    def preview_edit(self, home: Home, changes: Changes, variables: Mapping[str, str | None]) -> Profile:
        """Return the profile as `edit` would leave it, without writing anything."""
        return self.read(home, self._render_drafts(home, changes, variables))

    def env(self, home: Home, drafts: Drafts = _NO_DRAFTS) -> dict[str, str]:
        """Return the process's environment, overlaid with the home's `.env`."""
        return self._environ | files.parse_env(_read_draft_or_file(home.env_file, drafts), home.env_file)

    def config(self, home: Home, env: Mapping[str, str], drafts: Drafts = _NO_DRAFTS) -> ConfigData:
        """Return the home's `config.yaml` with variables expanded and aliases normalized, but not validated."""
        written = parse_yaml(_read_draft_or_file(home.config_file, drafts), home.config_file)
        return normalize_aliases(files.expand_variables(written, env))

    def read(self, home: Home, drafts: Drafts = _NO_DRAFTS) -> Profile:
        """Load and validate a profile. A text in `drafts` is used in place of its file."""
        from gateway.config.loader import load_settings  # loads pydantic
        from gateway.config.plugins import load_plugins  # loads pydantic

        env = self.env(home, drafts)
        config = self.config(home, env, drafts)
        self._secrets.add(_find_secrets([env, config], env))
        platforms, plugins = load_plugins(plugin_names(config))
        return Profile(home, load_settings(config, env, home.config_file, platforms), env, platforms, plugins)

    def _render_drafts(self, home: Home, changes: Changes, variables: Mapping[str, str | None]) -> Drafts:
        by_key = {keys.parse(key) if isinstance(key, str) else key: value for key, value in changes.items()}
        config_text = render_config_edit(home.config_file, by_key)
        removed = dict.fromkeys(self._overriding_variables(home, by_key))
        return {home.config_file: config_text, home.env_file: render_env_edit(home.env_file, {**removed, **variables})}

    def _overriding_variables(self, home: Home, changed: Iterable[KeyPath]) -> Iterator[str]:
        """Yield the variables in `.env` that would override a changed key, and so must be removed."""
        from gateway.config.loader import variable_keys  # loads pydantic
        from gateway.config.plugins import load_plugins  # loads pydantic

        options = [key for key in changed if key[0] == "platforms" and len(key) >= 3]  # platforms.NAME.option
        if not options:
            return
        env = self.env(home)
        platforms, _ = load_plugins(plugin_names(self.config(home, env)))
        overriding, _ = variable_keys(env, platforms)
        for name, variable_key in overriding.items():
            if any(keys.is_under(variable_key, key) for key in options):
                if self._environ.get(name):
                    raise UserError(
                        "The environment variable {name} overrides that setting. Change it there.", name=name
                    )
                yield name

    def _load(self, home: Home, required_files: Sequence[Path] = ()) -> None:
        """Load and cache a profile. Raises if one of `required_files` is missing or empty.

        A save that was cut short leaves such a file, and that must not bring back the defaults.
        """
        self._versions[home.profile] = _file_versions(home)
        for path in required_files:
            if not path.exists():
                raise ConfigError("Cannot read {path}: {cause}.", path=str(path), cause=os.strerror(errno.ENOENT))
        profile = self.read(home)
        for path in required_files:  # checked after the read, because the file may have been emptied just before it
            if not _has_content(path):
                raise ConfigError("{path} is empty.", path=str(path))
        self._cache(profile)

    def _cache(self, profile: Profile) -> None:
        if profile.name in self._loaded:
            for event in self._subscribers:
                event.set()
        self._loaded[profile.name] = profile
        self._loaded_files[profile.name] = list(filter(_has_content, (profile.home.config_file, profile.home.env_file)))


def _read_draft_or_file(path: Path, drafts: Drafts) -> str:
    return drafts[path] if path in drafts else files.read_text(path)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _is_being_rewritten(path: Path) -> bool:
    """Return whether the file has just been emptied, as `COMMAND > .env` does until the command prints."""
    try:
        status = path.stat()
    except OSError:
        return False
    return status.st_size == 0 and time.time() - status.st_mtime < REWRITE_SECONDS


def _file_versions(home: Home) -> FileVersions:
    """Return a value that changes whenever `config.yaml` or `.env` does."""

    def version_of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size

    return version_of(home.config_file), version_of(home.env_file)


def _systemd_credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """Read each of systemd's `LoadCredential=NAME:…` files as the variable NAME."""
    folder = environ.get("CREDENTIALS_DIRECTORY", "")
    if not os.access(folder, os.R_OK):  # `ExecReload` gets the variable, but cannot read the folder
        return {}
    return {file.name: files.read_text(file).strip() for file in Path(folder).glob("[A-Z]*")}


def _find_secrets(value: Any, env: Mapping[str, str], name: str = "") -> Iterator[str]:
    """Yield the secrets in `value`, so that they can be masked. `name` is the key or flag that holds it."""
    match value:
        case dict():
            for key, item in value.items():
                yield from _find_secrets(item, env, key)
        case list():
            for previous, item in pairwise([name, *value]):
                yield from _find_secrets(item, env, str(previous) if str(previous).startswith("--") else name)
        case str() if name in ("key_env", "token_env"):
            yield env.get(value, "")
        case str() | int() if is_secret_name(name) and not str(value).startswith("${"):
            yield str(value).removeprefix("Bearer ")
        case str():
            yield from _URL_PASSWORD.findall(value)
            yield from (secret for parameter, secret in _PARAMETER.findall(value) if is_secret_name(parameter))
