"""The HTTP connections that models and tools share, and the proxies that they go through."""

import ssl
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

KEEPALIVE_SECONDS = 5  # many servers close an idle connection soon after this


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

    address = URL(url)
    if proxy_bypass_environment(address.host or "", {"no": f"localhost,127.0.0.1,::1,{setting('no_proxy')}"}):
        return None
    return setting(f"{address.scheme}_proxy") or setting("all_proxy") or None


class ConnectionPool:
    """Sends each request through the proxy that the environment sets for its URL. It keeps no cookies."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._proxy_for = lru_cache(partial(proxy_for, env=env))
        self._clients: dict[str | None, aiohttp.ClientSession] = {}

    def client_for(self, url: str) -> aiohttp.ClientSession:
        proxy = self._proxy_for(url)
        if proxy not in self._clients:
            self._clients[proxy] = create_client(proxy, cookie_jar=aiohttp.DummyCookieJar())
        return self._clients[proxy]

    async def request(
        self, method: str, url: str, headers: Mapping[str, str], **options: Any
    ) -> aiohttp.ClientResponse:
        """Send a request, and follow no redirect. A login in the URL replaces the `authorization` header."""
        try:
            address = URL(url)
        except ValueError as error:
            raise aiohttp.InvalidURL(str(error)) from None
        if address.user or address.password:
            headers = {
                **headers,
                "authorization": aiohttp.encode_basic_auth(address.user or "", address.password or ""),
            }
            address = address.with_user(None)
        return await self.client_for(url).request(method, address, headers=headers, allow_redirects=False, **options)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


def create_client(proxy: str | None, **options: Any) -> aiohttp.ClientSession:
    """Create a client that uses `proxy`, if there is one. Its errors never show the proxy's password."""
    if proxy and not _is_http_url(proxy):
        from core.base.socks import create_connector  # loads aiohttp_socks

        return aiohttp.ClientSession(connector=create_connector(proxy, aiohttp.ClientConnectionError), **options)
    connector = _Connector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS)
    return aiohttp.ClientSession(connector=connector, proxy=proxy, **options)


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        try:
            return await super().connect(*args, **kwargs)
        except aiohttp.ClientHttpProxyError as error:  # its text has the proxy's whole URL
            raise aiohttp.ClientConnectionError(f"the proxy failed: {error.status} {error.message}") from None


def _is_http_url(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
