"""A profile is a value, so many can share one process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from core.base.home import Home

if TYPE_CHECKING:
    from core.settings.plugins import Platform, PluginModules
    from core.settings.root import Settings


@dataclass(frozen=True, eq=False)
class Profile:
    """One reading of a home's files. An edit makes a new one, so it can key a cache of what derives from it."""

    home: Home
    settings: Settings
    env: Mapping[str, str]  # `.env` over the process's environment; it holds secrets
    platforms: Mapping[str, Platform]  # built-in ones and plugins', whether they are on or not
    plugins: PluginModules

    @property
    def name(self) -> str:
        return self.home.profile


class Profiles(Protocol):
    def get(self, name: str) -> Profile:
        """The last good reading. Refuses a profile that does not exist or has never been readable."""

    def read_raw_section(self, section: str, profile: str = "") -> dict[str, Any]:
        """A section of a `config.yaml`, by default the process's own, unvalidated, for commands in a hurry."""

    def refresh(self) -> list[str]:
        """Read again what has changed on disk. Returns why each newly broken edit was not taken."""

    def edit(
        self,
        name: str,
        changes: Mapping[str | tuple[str, ...], object],
        variables: Mapping[str, str | None] | None = None,
    ) -> None:
        """Set keys, dotted or as tuples, in `config.yaml`, and variables in `.env`. None removes one.

        A key is changed wherever and however the file spells it, and a variable that would override it is removed.
        Refuses, with nothing written, a change that would leave the files invalid.
        """
