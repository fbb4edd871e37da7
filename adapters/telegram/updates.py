"""Gets updates, by polling or by webhook, and confirms each only once it is stored."""

import asyncio
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from adapters.telegram.api import translate_errors

# isort: split
from aiogram import Bot
from aiogram.exceptions import TelegramConflictError
from aiogram.methods import TelegramMethod

from adapters.telegram.parsing import UPDATE_KINDS
from adapters.telegram.settings import TelegramSettings
from core.platforms.adapter import NotSent, RateLimited

POLL_SECONDS = 50

RawUpdate = dict[str, Any]
UpdateHandler = Callable[[RawUpdate], Awaitable[None]]


class _GetUpdates(TelegramMethod[list[RawUpdate]]):
    """With aiogram's own, one update that fails validation fails its whole batch for ever."""

    __returning__ = list[RawUpdate]
    __api_method__ = "getUpdates"

    offset: int | None
    timeout: int
    allowed_updates: list[str] = UPDATE_KINDS


async def poll(bot: Bot, on_update: UpdateHandler, on_connected: Callable[[], None]) -> None:
    offset, seconds = None, 0  # the first poll returns at once, to show that the line is ours
    while True:
        try:
            updates = await _get_updates(bot, offset, seconds)
        except RateLimited as error:
            await asyncio.sleep(error.seconds)
            continue
        on_connected()
        await asyncio.gather(*map(on_update, updates))
        # After a quiet week ids start again at random, so an offset is dropped once it has been confirmed.
        offset, seconds = (updates[-1]["update_id"] + 1 if updates else None), POLL_SECONDS


async def _get_updates(bot: Bot, offset: int | None, seconds: int) -> list[RawUpdate]:
    with translate_errors():
        try:
            return await bot(_GetUpdates(offset=offset, timeout=seconds), request_timeout=seconds + 15)
        except TelegramConflictError as error:
            if "webhook" not in error.message:
                raise NotSent(
                    "another program, such as a second gateway or Hermes, is polling with this token"
                ) from None
            await bot.delete_webhook(drop_pending_updates=False)
            return []


async def serve_webhook(
    bot: Bot, settings: TelegramSettings, on_update: UpdateHandler, on_status: Callable[[str], None]
) -> None:
    """`report` is told why Telegram cannot deliver, or given an empty string when it can."""
    from aiohttp import web

    secret = settings.webhook_secret or hashlib.sha256(f"webhook:{settings.token}".encode()).hexdigest()

    async def deliver(request: web.Request) -> web.Response:
        given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not (given.isascii() and hmac.compare_digest(given, secret)):
            raise web.HTTPForbidden
        await on_update(await request.json())
        on_status("")
        return web.Response()

    application = web.Application()
    application.router.add_post(urlsplit(settings.webhook_url).path or "/", deliver)
    await (server := web.AppRunner(application, access_log=None)).setup()
    try:
        try:
            await web.TCPSite(server, settings.webhook_host, settings.webhook_port).start()
        except OSError as error:
            raise NotSent(f"the webhook cannot listen on port {settings.webhook_port}: {error.strerror}") from None
        with translate_errors():
            # One connection keeps the updates in order.
            await bot.set_webhook(
                settings.webhook_url, secret_token=secret, allowed_updates=UPDATE_KINDS, max_connections=1
            )
            on_status("")
            while True:
                await asyncio.sleep(60)
                state = await bot.get_webhook_info()
                if state.url != settings.webhook_url:
                    raise NotSent("another program has taken over this token's webhook")
                on_status((state.last_error_message or "") if state.pending_update_count else "")
    finally:
        await server.cleanup()
