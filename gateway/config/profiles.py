"""Loads each profile from its home, and again when its files change."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from core.home import DEFAULT_PROFILE, Home, variable
from core.refusal import BadConfig, Refusal
from core.secrets import Secrets, names_a_secret
from core.settings.profiles import Profile
from gateway.config import files
from gateway.config.spellings import Data, respell

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")

Stamp = tuple[tuple[int, int, int] | None, ...]


def find_home(environ: Mapping[str, str], profile: str | None = None) -> Home:
    """The named profile's, else the active one's."""
    root = Path(environ.get("TALARIA_HOME") or "~/.talaria").expanduser().absolute()
    name = profile or variable(environ, "PROFILE") or files.read_text(root / "active_profile").strip()
    return _existing(Home(root), name.lower() or DEFAULT_PROFILE)


def _existing(home: Home, name: str) -> Home:
    if name != DEFAULT_PROFILE and name not in home.profiles():
        known = ", ".join(home.profiles())
        raise Refusal("There is no profile named {name}. The profiles are: {known}.", name=name, known=known)
    return home.of(name)


class ProfileFiles:
    def __init__(self, home: Home, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._home, self._secrets = home, secrets
        self._environ = {**environ, **_credentials(environ)}
        self._loaded: dict[str, Profile] = {}
        self._stamps: dict[str, Stamp] = {}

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
                self._load(profile.home)
            except BadConfig as error:
                faults.append(str(error))
        return faults

    def edit(self, name: str, changes: Mapping[str | tuple[str, ...], object]) -> None:
        from gateway.config.editing import edit_config

        home = _existing(self._home, name)
        edit_config(home.config_file, changes, check=lambda text: self.read(home, text))
        self._load(home)

    def env(self, home: Home) -> dict[str, str]:
        return self._environ | files.parse_env(files.read_text(home.env_file), home.env_file)

    def config(self, home: Home, env: Mapping[str, str], text: str | None = None) -> Data:
        """In Talaria's spelling, and not yet validated."""
        text = files.read_text(home.config_file) if text is None else text
        return respell(files.expand(files.parse_yaml(text, home.config_file), env))

    def read(self, home: Home, text: str | None = None) -> Profile:
        """The profile as it is on disk, or as it would be with `text` for its `config.yaml`."""
        from gateway.config.layers import settle  # commands that need no settings start faster without pydantic

        env = self.env(home)
        config = self.config(home, env, text)
        self._secrets.add(_secrets_in([env, config], env))
        return Profile(home, settle(config, env, home.config_file), env)

    def _load(self, home: Home) -> None:
        self._stamps[home.profile] = _stamp(home)
        self._loaded[home.profile] = self.read(home)


def _stamp(home: Home) -> Stamp:
    def of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size

    return of(home.config_file), of(home.env_file)


def _credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """Each of systemd's `LoadCredential=NAME:…` files stands for the variable NAME."""
    folder = environ.get("CREDENTIALS_DIRECTORY")
    return {file.name: files.read_text(file).strip() for file in Path(folder).glob("[A-Z]*")} if folder else {}


def _secrets_in(value: Any, env: Mapping[str, str], name: str = "") -> Iterator[str]:
    match value:
        case dict():
            for key, item in value.items():
                yield from _secrets_in(item, env, key)
        case list():
            for item in value:
                yield from _secrets_in(item, env, name)
        case str() if name == "key_env":
            yield env.get(value, "")
        case str() if names_a_secret(name) and not value.startswith("${"):
            yield value.removeprefix("Bearer ")
        case str():
            yield from _URL_PASSWORD.findall(value)
