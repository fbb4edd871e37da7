"""Creates aiogram's `Bot`, and translates its exceptions into `PlatformError`s."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import adapters.telegram.lazy_aiogram  # noqa: F401

# isort: split
import aiohttp
from aiogram import Bot, exceptions
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.session.base import BaseSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.methods import Response, TelegramMethod
from aiogram.utils.token import TokenValidationError

from adapters.common.proxy import make_connector
from adapters.telegram.settings import TelegramSettings
from core.platforms.adapter import MaybeSent, MessageGone, NoAccess, NotSent, RateLimited, Rejected

_BAD_TOKEN = "Telegram does not know this token: check TELEGRAM_BOT_TOKEN against the one from @BotFather"
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_MUTED_ERRORS = ("not enough rights to send text", "have no rights to send a message", "TOPIC_CLOSED")
_MESSAGE_GONE_ERRORS = (
    "message to edit not found",
    "message can't be edited",
    "message to delete not found",
    "message can't be deleted",
)


class _Session(AiohttpSession):
    """A lighter HTTP session.

    aiogram's own loads a second set of certificates, allows only 100 connections, and sleeps when it closes.
    """

    def __init__(self, api: TelegramAPIServer, proxy: str) -> None:
        BaseSession.__init__(self, api=api)
        self._session, self._proxy_url = None, proxy
        self._response_types: set[type] = set()

    async def create_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=make_connector(self._proxy_url), cookie_jar=aiohttp.DummyCookieJar()
            )
        return self._session

    def build_form_data(self, bot: Bot, method: TelegramMethod[Any]) -> Any:
        """Send JSON unless there is a file. Encoding a form is slow, because it is quoted a byte at a time."""
        files: dict[str, Any] = {}
        body = self.prepare_value(method.model_dump(exclude_none=True, warnings=False), bot, files)
        if files:
            return super().build_form_data(bot, method)
        return aiohttp.BytesPayload(body.encode(), content_type="application/json")

    def check_response(self, bot: Bot, method: TelegramMethod[Any], status_code: int, content: str) -> Response[Any]:
        # Keep a reference: pydantic holds this class weakly, and would recompile it after each garbage collection.
        self._response_types.add(Response[method.__returning__])  # type: ignore[name-defined]
        return super().check_response(bot, method, status_code, content)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def make_bot(settings: TelegramSettings) -> Bot:
    base = settings.base_url.rstrip("/").removesuffix("/bot")
    files = settings.base_file_url or f"{base}/file/bot"
    api = TelegramAPIServer(base=f"{base}/bot{{token}}/{{method}}", file=f"{files}{{token}}/{{path}}")
    try:
        return Bot(settings.token, session=_Session(api, settings.proxy))
    except TokenValidationError:
        raise Rejected("TELEGRAM_BOT_TOKEN should look like 123456:ABC-DEF, as @BotFather gives it") from None


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Raise aiogram's exceptions as the `PlatformError` that says whether the call took effect."""
    try:
        yield
    except exceptions.TelegramRetryAfter as error:
        raise RateLimited(error.retry_after) from None
    except exceptions.TelegramUnauthorizedError:
        raise NotSent(_BAD_TOKEN) from None  # not `Rejected`, so answers stay queued until the token is fixed
    except exceptions.TelegramEntityTooLarge:
        raise Rejected("the file is too large") from None
    except exceptions.TelegramNetworkError as error:
        if isinstance(error.__cause__, _CONNECT_ERRORS):
            raise NotSent(error.message) from None
        raise MaybeSent(error.message) from None
    except exceptions.TelegramServerError as error:
        raise _server_error(error.message) from None
    except exceptions.ClientDecodeError as error:
        raise _server_error(str(error.data)) from None
    except exceptions.TelegramAPIError as error:
        if any(text in error.message for text in _MESSAGE_GONE_ERRORS):
            raise MessageGone(error.message) from None
        if isinstance(error, exceptions.TelegramForbiddenError) or any(text in error.message for text in _MUTED_ERRORS):
            raise NoAccess(error.message) from None
        raise Rejected(error.message) from None


def _server_error(text: str) -> NotSent | MaybeSent:
    if "Bad Gateway" in text:  # the server behind the gateway may have failed after it acted
        return MaybeSent("Telegram is unavailable")
    if any(phrase in text for phrase in ("Service Unavailable", "Temporarily Unavailable", "restart")):
        return NotSent("Telegram is unavailable")
    return MaybeSent("Telegram's answer was an error page, or made no sense")
