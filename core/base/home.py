"""Where a profile keeps its files."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from core.base.files import replace_file

DEFAULT_PROFILE = "default"


def get_env_variable(environ: Mapping[str, str], name: str) -> str | None:
    """Return the value of `TALARIA_<name>`, or else of `HERMES_<name>`. An empty value counts as unset."""
    return environ.get(f"TALARIA_{name}") or environ.get(f"HERMES_{name}") or None


@dataclass(frozen=True)
class Home:
    """The paths of one profile's files."""

    root: Path  # the default profile's folder, which also holds the boards and the other profiles
    profile: str = DEFAULT_PROFILE

    @property
    def path(self) -> Path:
        return self.root if self.profile == DEFAULT_PROFILE else self.root / "profiles" / self.profile

    @property
    def config_file(self) -> Path:
        """The profile's `config.yaml`, or `profiles/NAME.yaml` if the profile consists of that single file."""
        if self.profile == DEFAULT_PROFILE or self._own_config.exists():
            return self._own_config
        single_file = self.root / "profiles" / f"{self.profile}.yaml"
        return single_file if single_file.exists() else self._own_config

    @cached_property
    def _own_config(self) -> Path:
        return self.path / "config.yaml"

    @cached_property
    def env_file(self) -> Path:
        return self.path / ".env"

    @property
    def runtime(self) -> Path:
        """The folder for lock files and notifier pipes. Nothing in it needs a backup."""
        return self.path / "run"

    @property
    def locks(self) -> Path:
        """The folder for the locks that exclude a second gateway. It is apart from `runtime`, which people clear."""
        return self.path / "locks"

    @property
    def images(self) -> Path:
        """The folder for images that people sent.

        No shell command can reach it, so none can swap an image for a symlink before a model reads it.
        """
        return self.path / "cache" / "images"

    @property
    def tool_output(self) -> Path:
        """The folder for tool results that were too long to give to the model whole."""
        return self.path / "cache" / "tool-output"

    @property
    def web_files(self) -> Path:
        """The folder for the files of the web chat's messages."""
        return self.path / "web-files"

    @cached_property
    def folder_key(self) -> bytes:
        """The random key from which audiences' folders get their names. It is made when it is first needed."""
        if not (file := self.path / "folder_key").exists():
            self.create()
            replace_file(draft := self.path / f".draft-{os.urandom(4).hex()}", os.urandom(16).hex())
            with contextlib.suppress(FileExistsError):  # another process was first
                file.hardlink_to(draft)
            draft.unlink()
        return file.read_bytes().strip()

    def for_profile(self, profile: str) -> "Home":
        return Home(self.root, profile)

    def profiles(self) -> list[str]:
        """Return the names of all profiles under the root, the default one first."""
        found = (self.root / "profiles").glob("[a-z0-9]*")
        others = {entry.stem for entry in found if entry.is_dir() or entry.suffix == ".yaml"}
        return [DEFAULT_PROFILE, *sorted(others - {DEFAULT_PROFILE})]

    def create(self) -> None:
        for folder in (self.root, self.path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
