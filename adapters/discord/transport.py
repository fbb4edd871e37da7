"""Takes the place of discord.py's HTTP layer, which sleeps and retries where no caller can see it."""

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

from adapters.discord.failures import Code
from adapters.discord.settings import DiscordSettings
from adapters.proxy import connector
from adapters.quota import Quota
from core.chat.adapter import Rate, Throttled

SHORT_WAIT = 0.3  # for a bucket about to refill, waiting costs less than a turn in the core's queue
_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=10, sock_read=30)
_OVERALL = ("", "")  # in place of a route and its channel


class Transport(HTTPClient):
    """Tries each request once, and makes none that Discord has said it would throttle."""

    def __init__(self, settings: DiscordSettings, overall: Callable[[], Rate]) -> None:
        super().__init__(discord.utils.MISSING)
        self.token = settings.token.strip().removeprefix("Bot ")
        self._base_url, self._overall = settings.base_url.rstrip("/"), overall
        self._proxy = settings.proxy
        self._started_by = time.monotonic() - time.thread_time()  # the process is at least as old as its work
        self._session: aiohttp.ClientSession | None = None
        self._empty_until: dict[tuple[str, str], float] = {}

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=connector(self._proxy),
                timeout=_TIMEOUT,
                headers={"User-Agent": self.user_agent},
                cookie_jar=aiohttp.DummyCookieJar(),
                ws_response_class=DiscordClientWebSocketResponse,
            )
        return self._session

    @cached_property
    def _quota(self) -> Quota:
        """The core paces its own calls, but opening threads and reading history draw on the same allowance."""
        return Quota(self._overall().count, self._overall().seconds)

    async def request(
        self,
        route: Route,
        *,
        files: Sequence[discord.File] | None = None,
        form: Iterable[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> Any:
        bucket = (route.metadata or route.key, route.major_parameters)
        is_interaction = route.webhook_token is not None  # exempt from the overall rate, and needs no bot token
        await self._sit_out(bucket)
        if not is_interaction:
            await self._outlive_predecessor()
            await self._sit_out(_OVERALL)
        async with (
            contextlib.nullcontext() if is_interaction else self._quota.turn(),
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
            self._empty_for(bucket, float(response.headers["X-RateLimit-Reset-After"]))
        if response.status == 429 and (throttled := _throttled(response, data)):
            self._empty_for(_OVERALL if throttled.everywhere else bucket, throttled.seconds)
            raise throttled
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

    async def _outlive_predecessor(self) -> None:
        """The process before this one may have used up the overall rate just as it died."""
        if (seconds := self._started_by + self._overall().seconds - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def _sit_out(self, bucket: tuple[str, str]) -> None:
        while (seconds := self._empty_until.get(bucket, 0) - asyncio.get_running_loop().time()) > 0:
            if seconds > SHORT_WAIT:
                raise Throttled(seconds, everywhere=bucket == _OVERALL)
            await asyncio.sleep(seconds)

    def _empty_for(self, bucket: tuple[str, str], seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._empty_until = {key: until for key, until in self._empty_until.items() if until > now}
        self._empty_until[bucket] = now + seconds + 0.002  # the loop's clock ticks in whole milliseconds


def _throttled(response: aiohttp.ClientResponse, data: dict[str, Any] | str) -> Throttled | None:
    if isinstance(data, dict) and data.get("code") == Code.EDITED_TOO_OFTEN:  # waiting is no remedy
        return None
    if isinstance(data, str) or "retry_after" not in data:  # Cloudflare has barred this address
        return Throttled(float(response.headers.get("Retry-After", 60)), everywhere=True)
    return Throttled(data["retry_after"], everywhere=data.get("global", False))


def _multipart(fields: Iterable[dict[str, Any]]) -> aiohttp.FormData:
    form = aiohttp.FormData(quote_fields=False)  # Discord wants `files[0]` as it is
    for field in fields:
        form.add_field(**field)
    return form
