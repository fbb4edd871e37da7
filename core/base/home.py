"""Where a profile keeps its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

DEFAULT_PROFILE = "default"


def get_env_variable(environ: Mapping[str, str], name: str) -> str | None:
    """`TALARIA_NAME`, else `HERMES_NAME`."""
    return environ.get(f"TALARIA_{name}") or environ.get(f"HERMES_{name}") or None


@dataclass(frozen=True)
class Home:
    root: Path  # the default profile's folder, which also holds the boards and the other profiles
    profile: str = DEFAULT_PROFILE

    @property
    def path(self) -> Path:
        return self.root if self.profile == DEFAULT_PROFILE else self.root / "profiles" / self.profile

    @property
    def config_file(self) -> Path:
        """A profile may also be a lone `profiles/NAME.yaml`."""
        if self.profile == DEFAULT_PROFILE or self._own_config.exists():
            return self._own_config
        return lone if (lone := self.root / "profiles" / f"{self.profile}.yaml").exists() else self._own_config

    @cached_property
    def _own_config(self) -> Path:
        return self.path / "config.yaml"

    @cached_property
    def env_file(self) -> Path:
        return self.path / ".env"

    @property
    def runtime(self) -> Path:
        """Locks and doorbells: nothing here needs a backup."""
        return self.path / "run"

    @property
    def images(self) -> Path:
        """Those that people sent. No command can reach it, to swap one for a link before a model reads it."""
        return self.path / "cache" / "images"

    def for_profile(self, profile: str) -> "Home":
        return Home(self.root, profile)

    def profiles(self) -> list[str]:
        found = (self.root / "profiles").glob("[a-z0-9]*")
        others = {entry.stem for entry in found if entry.is_dir() or entry.suffix == ".yaml"}
        return [DEFAULT_PROFILE, *sorted(others - {DEFAULT_PROFILE})]

    def create(self) -> None:
        for folder in (self.root, self.path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
