"""Checks the Telegram token and privacy mode, for `talaria doctor` and `talaria setup`."""

from adapters.telegram.api import make_bot, translate_errors
from adapters.telegram.settings import TelegramSettings
from core.platforms.adapter import PlatformError

_PRIVACY_MODE_ON = (
    "Privacy mode is on, so in a group a plain @mention does not reach the bot. Send /setprivacy to @BotFather, "
    "choose Disable, and add the bot to the group again; or make the bot an admin there."
)


async def check(settings: TelegramSettings) -> list[tuple[bool, str]]:
    try:
        bot = make_bot(settings)
        async with bot.session:
            with translate_errors():
                me = await bot.get_me(request_timeout=10)
    except PlatformError as error:
        return [(False, f"{error}.")]
    reads_all_messages = bool(me.can_read_all_group_messages)
    return [
        (True, f"The token is @{me.username}'s."),
        (reads_all_messages, "It hears mentions in groups." if reads_all_messages else _PRIVACY_MODE_ON),
    ]
