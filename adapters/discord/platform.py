"""Registers Discord. discord.py is imported only when the adapter is built or checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adapters.discord.settings import DiscordSettings
from core.settings.plugins import Platform

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter


def _build(settings: DiscordSettings) -> Adapter:
    from adapters.discord.adapter import DiscordAdapter  # loads discord.py

    return DiscordAdapter(settings)


async def _check(settings: DiscordSettings) -> list[tuple[bool, str]]:
    from adapters.discord.checkup import check  # loads discord.py

    return await check(settings)


PLATFORM = Platform(
    name="discord",
    settings=DiscordSettings,
    build=_build,
    check=_check,
    token_variables=("DISCORD_BOT_TOKEN",),
    setup_hint=(
        "Make an application at https://discord.com/developers/applications. On its Bot page, turn on Message Content "
        "Intent and reset the token."
    ),
)
