"""Profiles: a home's loaded settings. They are plain values, so one process can hold many."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from core.base.home import Home

if TYPE_CHECKING:
    from core.settings.plugins import Platform, PluginModules
    from core.settings.root import Settings


@dataclass(frozen=True, eq=False)
class Profile:
    """A home's settings as loaded at one time. An edit makes a new `Profile`, so it can be used as a cache key."""

    home: Home
    settings: Settings
    env: Mapping[str, str]  # `.env` over the process's environment; it holds secrets
    platforms: Mapping[str, Platform]  # built-in ones and plugins', whether they are on or not
    plugins: PluginModules

    @property
    def name(self) -> str:
        return self.home.profile


class Profiles(Protocol):
    """Loads, caches and edits profiles."""

    def get(self, name: str) -> Profile:
        """Return the profile as last loaded successfully. Raises if it does not exist or has never been valid."""

    def read_raw_section(self, section: str, profile: str = "") -> dict[str, Any]:
        """Return a section of a profile's `config.yaml`, by default this process's, without validating it.

        This spares quick commands the import of pydantic.
        """

    def plugin_commands(self) -> Sequence[str]:
        """Return the modules of this process's plugins that define commands. With no plugin, it validates nothing."""

    def refresh(self) -> list[str]:
        """Reload the profiles whose files changed. Returns an error message for each that has become invalid."""

    def subscribe(self) -> AbstractContextManager[asyncio.Event]:
        """Yield an event that is set whenever `refresh` or `edit` replaces a profile."""

    def edit(
        self,
        name: str,
        changes: Mapping[str | tuple[str, ...], object],
        variables: Mapping[str, str | None] | None = None,
    ) -> None:
        """Set keys, dotted or as tuples, in `config.yaml`, and variables in `.env`. None removes one.

        A key is changed wherever and however the file spells it, and a variable that would override it is removed.
        If the change would make the files invalid, this raises and writes nothing.
        """
