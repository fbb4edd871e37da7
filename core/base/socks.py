"""An HTTP transport that connects through a SOCKS proxy. aiohttp by itself speaks only HTTP to a proxy."""

import ssl

import aiohttp
import aiohttp_socks
import httpx
from httpx_aiohttp import AiohttpTransport

_PROXY_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class SocksTransport(AiohttpTransport):
    """The proxy resolves host names, and its errors are raised as `httpx.ProxyError`."""

    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        url = proxy.replace("socks5h://", "socks5://").replace("socks4a://", "socks4://")
        try:
            connector = aiohttp_socks.ProxyConnector.from_url(url, rdns=True, limit=0, ssl=tls)
        except ValueError:  # its text would show the proxy's password
            raise httpx.ProxyError("a SOCKS proxy must be written as socks5://HOST:PORT") from None
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        super().__init__(verify=tls, client=session)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            return await super().handle_async_request(request)
        except (*_PROXY_ERRORS, EOFError) as error:
            raise httpx.ProxyError(f"the proxy failed: {error}") from error
