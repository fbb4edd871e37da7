"""The HTTP client that models and tools share."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

# On import aiohttp reads the system's certificates twice, 30 ms each time: once for a context that verifies nothing.
# Here they are read once, on another core, while the imports go on.
with ThreadPoolExecutor(1) as _thread:
    _read = ssl.SSLContext.set_default_verify_paths
    ssl.SSLContext.set_default_verify_paths = lambda self: self.verify_mode and _thread.submit(_read, self)  # type: ignore[method-assign, assignment]
    try:
        import aiohttp.connector
        import httpx
        from httpx_aiohttp import AiohttpTransport
        from httpx_aiohttp.transport import AiohttpResponseStream
    finally:
        del ssl.SSLContext.set_default_verify_paths


def tls_context() -> ssl.SSLContext:
    """aiohttp's own, since reading the certificates again is slow."""
    return aiohttp.connector._SSL_CONTEXT_VERIFIED


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return env.get(name.upper()) or env.get(name, "")

    address = httpx.URL(url)
    if proxy_bypass_environment(address.host, {"no": f"localhost,127.0.0.1,::1,{setting('no_proxy')}"}):
        return None
    return setting(f"{address.scheme}_proxy") or setting("all_proxy") or None


class _Body(AiohttpResponseStream):
    """A response's body, which can be left to gather in aiohttp's buffer."""

    _is_pouring = False  # more is waiting already

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in super().__aiter__():
                self._is_pouring = len(chunk) == self.CHUNK_SIZE
                yield chunk
                if self._is_pouring:  # reading on from the buffer would give nobody else a turn
                    await asyncio.sleep(0)
        except httpx.TransportError:
            # aiohttp hides what gathered before a connection broke, and that may finish the answer.
            yield self._aiohttp_response.content._read_nowait(-1)
            raise

    async def gather(self, seconds: float) -> None:
        content = self._aiohttp_response.content
        if not (self._is_pouring or content.exception()):
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):  # the next read fails in its turn
                async with asyncio.timeout(seconds):
                    await content.wait_eof()


async def let_gather(response: httpx.Response, seconds: float) -> None:
    """Wait this long, or until the body ends. Reading twenty tokens together costs little more than reading one."""
    await response.extensions["body"].gather(seconds)


class _ByProxy(httpx.AsyncBaseTransport):
    """httpx's own pool slows down badly past a hundred streams, so requests go over aiohttp."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._proxy_for = lru_cache(partial(proxy_for, env=env))
        self._transports: dict[str | None, AiohttpTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._proxy_for(f"{request.url.scheme}://{request.url.netloc.decode()}")
        if proxy not in self._transports:
            self._transports[proxy] = AiohttpTransport(
                verify=tls_context(),
                limits=httpx.Limits(max_connections=None),
                proxy=httpx.Proxy(proxy) if proxy else None,
            )
        response = await self._transports[proxy].handle_async_request(request)
        assert isinstance(response.stream, AiohttpResponseStream)
        response.stream = response.extensions["body"] = _Body(response.stream._aiohttp_response)
        return response

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def client(env: Mapping[str, str]) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_ByProxy(env), trust_env=False, timeout=httpx.Timeout(600, connect=10))
