"""Receives updates by long polling or by webhook, and acknowledges each only after it is stored."""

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
    """`getUpdates` without validation. With aiogram's own, one invalid update fails its whole batch forever."""

    __returning__ = list[RawUpdate]
    __api_method__ = "getUpdates"

    offset: int | None
    timeout: int
    allowed_updates: list[str] = UPDATE_KINDS


async def poll(bot: Bot, on_update: UpdateHandler, on_connected: Callable[[], None]) -> None:
    """Long-poll until cancelled. Each request's offset acknowledges the batch before it."""
    offset: int | None = None
    seconds = 0  # the first poll returns at once, to show that no other program is polling
    while True:
        try:
            updates = await _get_updates(bot, offset, seconds)
        except RateLimited as error:
            await asyncio.sleep(error.seconds)
            continue
        on_connected()
        await asyncio.gather(*map(on_update, updates))
        # After a quiet week update ids restart at a random number, so an offset is used only once.
        offset = updates[-1]["update_id"] + 1 if updates else None
        seconds = POLL_SECONDS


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
    """Register the webhook and serve it until cancelled.

    `on_status` gets the reason why Telegram cannot deliver, or an empty string when it can.
    """
    from aiohttp import web  # loads aiohttp's server, which polling does not need

    secret = settings.webhook_secret or hashlib.sha256(f"webhook:{settings.token}".encode()).hexdigest()

    async def deliver(request: web.Request) -> web.Response:
        received_secret = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not (received_secret.isascii() and hmac.compare_digest(received_secret, secret)):
            raise web.HTTPForbidden
        await on_update(await request.json())
        on_status("")
        return web.Response()

    application = web.Application()
    application.router.add_post(urlsplit(settings.webhook_url).path or "/", deliver)
    server = web.AppRunner(application, access_log=None)
    await server.setup()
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
                last_error = state.last_error_message or ""
                on_status(last_error if state.pending_update_count else "")  # with nothing pending, the error is old
    finally:
        await server.cleanup()
