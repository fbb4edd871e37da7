"""Connections through a SOCKS proxy. aiohttp by itself speaks only HTTP to a proxy."""

from typing import Any

import aiohttp
import aiohttp_socks

_PROXY_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


def create_connector(proxy: str, error_class: type[Exception]) -> aiohttp.TCPConnector:
    """Return a connector that tunnels through a SOCKS or HTTP proxy.

    The proxy resolves host names, and its failures are raised as `error_class`.
    """

    class Connector(aiohttp_socks.ProxyConnector):
        async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
            try:
                return await super().connect(*args, **kwargs)
            except (*_PROXY_ERRORS, EOFError) as error:
                raise error_class(f"the proxy failed: {error}") from error

    url = proxy.replace("socks5h://", "socks5://").replace("socks4a://", "socks4://")
    try:
        return Connector.from_url(url, rdns=True, limit=0)
    except ValueError:  # its text would show the proxy's password
        raise error_class("the proxy must be written as http://HOST:PORT or socks5://HOST:PORT") from None
