"""Translates the exceptions of discord.py and aiohttp into `PlatformError`s."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from enum import IntEnum
from typing import TypeVar

import aiohttp
import discord

from adapters.common.retries import retry_call
from core.platforms.adapter import MaybeSent, NoAccess, NotSent, PlatformError, Rejected

T = TypeVar("T")

BAD_TOKEN = "Discord rejects the token. Reset it on the Developer Portal's Bot page, and set DISCORD_BOT_TOKEN."
NO_INTENT = "The bot may not read messages. Turn on Message Content Intent on the Developer Portal's Bot page."


class ErrorCode(IntEnum):
    """The JSON error codes that the adapter acts on."""

    UNKNOWN_CHANNEL = 10003
    UNKNOWN_MEMBER = 10007
    UNKNOWN_MESSAGE = 10008
    UNKNOWN_USER = 10013
    EDITED_TOO_OFTEN = 30046
    NO_ACCESS = 50001
    DIRECT_MESSAGES_CLOSED = 50007
    NO_PERMISSION = 50013
    EXPIRED_INTERACTION = 50027
    THREAD_ARCHIVED = 50083
    REPLY_NEEDS_HISTORY = 160002
    HAS_A_THREAD = 160004


FORBIDDEN_CODES = (ErrorCode.NO_ACCESS, ErrorCode.NO_PERMISSION)


class DiscordError(Rejected):
    """Discord rejected a request. `code` is its JSON error code."""

    def __init__(self, error: discord.HTTPException) -> None:
        super().__init__(f"{error.text} (Discord's error {error.code or error.status})")
        self.code = error.code


class DiscordNoAccess(DiscordError, NoAccess):
    """The bot lacks access or a permission. A 403 with no code comes from the proxy in front of Discord."""


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Raise SDK and network exceptions as `PlatformError`s.

    Some of aiohttp's errors quote the URL, which can contain an interaction's token, so only their type is shown.
    """
    try:
        yield
    except discord.HTTPException as error:
        if error.status == 401 and error.code != ErrorCode.EXPIRED_INTERACTION:
            raise NotSent(BAD_TOKEN) from error  # not `Rejected`, so answers stay queued until it is fixed
        if error.status >= 500:
            raise _server_error(error.status) from error
        if error.status == 403 and error.code in (*FORBIDDEN_CODES, ErrorCode.DIRECT_MESSAGES_CLOSED, 0):
            raise DiscordNoAccess(error) from error
        raise DiscordError(error) from error
    except aiohttp.ClientConnectorError as error:
        raise NotSent(str(error)) from error
    except (aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
        raise NotSent(f"cannot connect to Discord ({type(error).__name__})") from error
    except (aiohttp.ClientError, OSError) as error:
        raise MaybeSent(f"the connection to Discord broke ({type(error).__name__})") from error


def _server_error(status: int) -> PlatformError:
    message = f"Discord answered {status}"
    if status == 503:
        return NotSent(message)
    return MaybeSent(message)


@contextlib.contextmanager
def ignore_errors(*codes: ErrorCode) -> Iterator[None]:
    """Like `translate_errors`, but suppress errors with these codes."""
    try:
        with translate_errors():
            yield
    except DiscordError as error:
        if error.code not in codes:
            raise


async def retry_sdk_read(read: Callable[[], Awaitable[T]]) -> T:
    """Retry one of the SDK's read calls until it succeeds or raises `Rejected`."""

    async def attempt() -> T:
        with translate_errors():
            return await read()

    return await retry_call(attempt)
