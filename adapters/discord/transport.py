"""Replaces discord.py's HTTP layer, which waits out rate limits and retries without telling its caller."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import aiohttp
import discord
from discord.gateway import DiscordClientWebSocketResponse
from discord.http import HTTPClient, Route, json_or_text

from adapters.common.errors import check_token
from adapters.common.proxy import make_connector
from adapters.common.rate_limit import CallLimiter
from adapters.discord.errors import ErrorCode
from adapters.discord.settings import DiscordSettings
from core.platforms.adapter import RateLimit, RateLimited

MAX_WAIT_SECONDS = 0.3  # a shorter wait for a bucket costs less than a retry through the core's queue
_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=10, sock_read=30)
_GLOBAL_BUCKET = ("", "")  # other buckets are keyed by route and channel


class DiscordTransport(HTTPClient):
    """Makes one attempt at each request, and holds back any that the rate limit headers say would fail."""

    def __init__(self, settings: DiscordSettings, global_rate: Callable[[], RateLimit]) -> None:
        super().__init__(discord.utils.MISSING)
        self.token = settings.token.strip().removeprefix("Bot ")
        self._base_url, self._global_rate = settings.base_url.rstrip("/"), global_rate
        self._proxy = settings.proxy
        self._started_by = time.monotonic() - time.thread_time()  # a process is at least as old as its CPU time
        self._session: aiohttp.ClientSession | None = None
        self._blocked_until: dict[tuple[str, str], float] = {}

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=make_connector(self._proxy),
                timeout=_TIMEOUT,
                headers={"User-Agent": self.user_agent},
                cookie_jar=aiohttp.DummyCookieJar(),
                ws_response_class=DiscordClientWebSocketResponse,
            )
        return self._session

    @cached_property
    def _global_limiter(self) -> CallLimiter:
        """The global limit. The core limits its own calls, but opening threads and reading history count too."""
        return CallLimiter(self._global_rate().count, self._global_rate().seconds)

    async def request(
        self,
        route: Route,
        *,
        files: Sequence[discord.File] | None = None,
        form: Iterable[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> Any:
        check_token(self.token or "", "DISCORD_BOT_TOKEN")
        bucket = (route.metadata or route.key, route.major_parameters)
        is_interaction = route.webhook_token is not None  # exempt from the global limit, and needs no bot token
        await self._wait_for_bucket(bucket)
        if not is_interaction:
            await self._wait_after_restart()
            await self._wait_for_bucket(_GLOBAL_BUCKET)
        async with (
            contextlib.nullcontext() if is_interaction else self._global_limiter.acquire(),
            self.session.request(
                route.method,
                self._base_url + route.url.removeprefix(Route.BASE),
                headers={} if is_interaction else {"Authorization": f"Bot {self.token}"},
                params=kwargs.get("params"),
                json=kwargs.get("json"),
                data=_multipart(form) if form else None,
            ) as response,
        ):
            data = await json_or_text(response)
        if response.headers.get("X-RateLimit-Remaining") == "0":
            self._block_bucket(bucket, float(response.headers["X-RateLimit-Reset-After"]))
        if response.status == 429 and (rate_limited := _parse_rate_limit(response, data)):
            self._block_bucket(_GLOBAL_BUCKET if rate_limited.everywhere else bucket, rate_limited.seconds)
            raise rate_limited
        if not response.ok:
            raise discord.HTTPException(response, data)
        return data

    async def ws_connect(self, url: str, *, compress: int = 0) -> aiohttp.ClientWebSocketResponse:
        timeout = aiohttp.ClientWSTimeout(ws_close=2)
        return await self.session.ws_connect(url, max_msg_size=0, autoclose=False, timeout=timeout)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _wait_after_restart(self) -> None:
        """Wait until this process is one rate limit window old. The last one may have used up the global limit."""
        if (seconds := self._started_by + self._global_rate().seconds - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def _wait_for_bucket(self, bucket: tuple[str, str]) -> None:
        """Wait briefly for a blocked bucket, or raise `RateLimited` if the wait would be long."""
        while (seconds := self._blocked_until.get(bucket, 0) - asyncio.get_running_loop().time()) > 0:
            if seconds > MAX_WAIT_SECONDS:
                raise RateLimited(seconds, everywhere=bucket == _GLOBAL_BUCKET)
            await asyncio.sleep(seconds)

    def _block_bucket(self, bucket: tuple[str, str], seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._blocked_until = {key: until for key, until in self._blocked_until.items() if until > now}
        self._blocked_until[bucket] = now + seconds + 0.002  # the loop's clock ticks in whole milliseconds


def _parse_rate_limit(response: aiohttp.ClientResponse, data: dict[str, Any] | str) -> RateLimited | None:
    if isinstance(data, dict) and data.get("code") == ErrorCode.EDITED_TOO_OFTEN:  # waiting would not help
        return None
    if isinstance(data, str) or "retry_after" not in data:  # Cloudflare has blocked this IP address
        return RateLimited(float(response.headers.get("Retry-After", 60)), everywhere=True)
    return RateLimited(data["retry_after"], everywhere=data.get("global", False))


def _multipart(fields: Iterable[dict[str, Any]]) -> aiohttp.FormData:
    form = aiohttp.FormData(quote_fields=False)  # Discord wants `files[0]` as it is
    for field in fields:
        form.add_field(**field)
    return form
