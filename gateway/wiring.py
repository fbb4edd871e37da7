"""Connects the core to what it cannot import: the config files, the adapters, and the sources of runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from core.base.home import Home
from core.base.secrets import Secrets
from core.platforms.types import WEB
from core.services import Services
from gateway.config.packages import COMMAND_INDEX, COMMAND_PACKAGES, TOOL_INDEX
from gateway.config.profiles import ProfileFiles
from gateway.run_sources import load_source_class

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter
    from core.runs.source import Source
    from core.settings.platforms import PlatformSettings
    from core.settings.profiles import Profile


class Wiring(Services):
    """The concrete `Services` of a Talaria process."""

    command_packages = COMMAND_PACKAGES
    command_index = COMMAND_INDEX
    tool_index = TOOL_INDEX

    def __init__(self, home: Home, environ: Mapping[str, str], *, secrets: Secrets | None = None) -> None:
        secrets = secrets or Secrets()
        super().__init__(home, environ, secrets, ProfileFiles(home, environ, secrets))

    def build_adapters(self) -> Mapping[str, Adapter]:
        profile = self.profile
        adapters = {name: profile.platforms[name].build(section) for name, section in platforms_on(profile).items()}
        if WEB in adapters:
            from core.sessions.web_messages import give_store

            give_store(self, adapters[WEB])
        return adapters

    def source_class(self, kind: str) -> type[Source]:
        return load_source_class(kind)


def platforms_on(profile: Profile) -> dict[str, PlatformSettings]:
    """Return the settings of each active platform, with its data folder and its proxy filled in."""
    from core.base.http import proxy_for  # loads aiohttp

    return {
        name: section.with_data_folder(profile.home.path / "platforms" / name).model_copy(
            update={"proxy": section.proxy or proxy_for(section.base_url, profile.env) or ""}
        )
        for name, section in profile.settings.platforms.items()
        if section.is_active
    }
