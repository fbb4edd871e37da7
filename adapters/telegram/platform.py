"""Registers Telegram. aiogram is imported only when the adapter is built or checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adapters.telegram.settings import TelegramSettings
from core.settings.plugins import Platform

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter


def _build(settings: TelegramSettings) -> Adapter:
    from adapters.telegram.adapter import TelegramAdapter  # loads aiogram

    return TelegramAdapter(settings)


async def _check(settings: TelegramSettings) -> list[tuple[bool, str]]:
    from adapters.telegram.checkup import check  # loads aiogram

    return await check(settings)


PLATFORM = Platform(
    name="telegram",
    settings=TelegramSettings,
    build=_build,
    check=_check,
    token_variables=("TELEGRAM_BOT_TOKEN",),
    setup_hint="Send /newbot to @BotFather in Telegram, and copy the token that it gives you.",
    unsupported_options=("allowed_roles",),
)
