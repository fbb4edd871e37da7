"""Connections to a platform through an HTTP or SOCKS proxy."""

from typing import Any

import aiohttp

from core.platforms.adapter import NotSent


def make_connector(proxy: str) -> aiohttp.TCPConnector:
    """Return a connector that uses `proxy`, or a direct one if it is empty.

    The proxy resolves host names, and its errors are raised as `NotSent`.
    """
    if not proxy:
        return aiohttp.TCPConnector(limit=0)
    import aiohttp_socks as socks  # loads aiohttp_socks

    class Connector(socks.ProxyConnector):
        async def connect(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().connect(*args, **kwargs)
            except (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError) as error:
                raise NotSent(f"the proxy failed: {error}") from None

    try:
        return Connector.from_url(proxy.replace("socks5h://", "socks5://"), rdns=True, limit=0)
    except ValueError:  # its text would show the proxy's password
        raise NotSent("the proxy must be written as http://HOST:PORT or socks5://HOST:PORT") from None
