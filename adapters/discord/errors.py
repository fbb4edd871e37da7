"""Discord's errors, in the core's terms."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from enum import IntEnum
from typing import TypeVar

import aiohttp
import discord

from adapters.common import catch_up
from core.platforms.adapter import MaybeSent, NotSent, PlatformDown, Rejected

T = TypeVar("T")

BAD_TOKEN = "Discord rejects the token. Reset it on the Developer Portal's Bot page, and set DISCORD_BOT_TOKEN."
NO_INTENT = "The bot may not read messages. Turn on Message Content Intent on the Developer Portal's Bot page."


class ErrorCode(IntEnum):
    UNKNOWN_CHANNEL = 10003
    UNKNOWN_MESSAGE = 10008
    EDITED_TOO_OFTEN = 30046
    NO_ACCESS = 50001
    NO_PERMISSION = 50013
    EXPIRED_INTERACTION = 50027
    THREAD_ARCHIVED = 50083
    REPLY_NEEDS_HISTORY = 160002
    HAS_A_THREAD = 160004


class DiscordError(Rejected):
    def __init__(self, error: discord.HTTPException) -> None:
        super().__init__(f"{error.text} (Discord's error {error.code or error.status})")
        self.code = error.code


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Some of aiohttp's errors quote the URL, which can hold an interaction's token, so they are only named."""
    try:
        yield
    except discord.HTTPException as error:
        if error.status == 401 and error.code != ErrorCode.EXPIRED_INTERACTION:
            raise NotSent(BAD_TOKEN) from error  # so that answers wait for a good one
        if error.status >= 500:
            raise {502: PlatformDown, 503: NotSent}.get(error.status, MaybeSent)(
                f"Discord answered {error.status}"
            ) from error
        raise DiscordError(error) from error
    except aiohttp.ClientConnectorError as error:
        raise NotSent(str(error)) from error
    except (aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
        raise NotSent(f"cannot connect to Discord ({type(error).__name__})") from error
    except (aiohttp.ClientError, OSError) as error:
        raise MaybeSent(f"the connection to Discord broke ({type(error).__name__})") from error


@contextlib.contextmanager
def ignore_errors(*codes: ErrorCode) -> Iterator[None]:
    try:
        with translate_errors():
            yield
    except DiscordError as error:
        if error.code not in codes:
            raise


async def retry_sdk_read(read: Callable[[], Awaitable[T]]) -> T:
    """For one of the SDK's own reads."""

    async def attempt() -> T:
        with translate_errors():
            return await read()

    return await catch_up.retry_read(attempt)
