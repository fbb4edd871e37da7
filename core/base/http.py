"""The HTTP client that models and tools share."""

import ssl
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

KEEPALIVE_SECONDS = 5  # httpx's default


@cache
def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificates, for clients other than aiohttp. Loading them is slow."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    """Return the proxy that the environment sets for a URL, or None. Loopback addresses never use one."""

    def setting(name: str) -> str:
        return env.get(name.upper()) or env.get(name, "")

    address = httpx.URL(url)
    if proxy_bypass_environment(address.host, {"no": f"localhost,127.0.0.1,::1,{setting('no_proxy')}"}):
        return None
    return setting(f"{address.scheme}_proxy") or setting("all_proxy") or None


class _ProxyRoutingTransport(httpx.AsyncBaseTransport):
    """Sends each request over aiohttp, through the proxy for its URL.

    httpx's own connection pool slows down badly past a hundred streams.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._proxy_for = lru_cache(partial(proxy_for, env=env))
        self._transports: dict[str | None, AiohttpTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._proxy_for(f"{request.url.scheme}://{request.url.netloc.decode()}")
        if proxy not in self._transports:
            self._transports[proxy] = _create_transport(proxy)
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _create_transport(proxy: str | None) -> AiohttpTransport:
    if proxy and proxy.startswith("socks"):
        from core.base.socks import SocksTransport  # loads aiohttp_socks

        return SocksTransport(proxy, tls_context())
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS)
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    # The session verifies with the certificates that aiohttp has already loaded. Given a session, the transport does
    # not use `verify`, but would load them again for the default.
    trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return AiohttpTransport(verify=trusts_nobody, client=session, proxy=httpx.Proxy(proxy) if proxy else None)


def create_client(env: Mapping[str, str]) -> httpx.AsyncClient:
    """Create an HTTP client that uses the proxies that `env` sets."""
    return httpx.AsyncClient(
        transport=_ProxyRoutingTransport(env), trust_env=False, timeout=httpx.Timeout(600, connect=10)
    )
