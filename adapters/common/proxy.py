"""Connections to a platform through an HTTP or SOCKS proxy."""

from typing import Any

import aiohttp

from core.platforms.adapter import NotSent


def make_connector(proxy: str) -> aiohttp.TCPConnector:
    """A direct one if `proxy` is empty. The proxy resolves names, and its failures are `Offline`."""
    if not proxy:
        return aiohttp.TCPConnector(limit=0)
    import aiohttp_socks as socks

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
