"""Connections to a platform through an HTTP or SOCKS proxy."""

import aiohttp

from core.platforms.adapter import NotSent


def make_connector(proxy: str) -> aiohttp.TCPConnector:
    """Return a connector that uses `proxy`, or a direct one if it is empty.

    The proxy resolves host names, and its errors are raised as `NotSent`.
    """
    if not proxy:
        return aiohttp.TCPConnector(limit=0)
    from core.base.socks import create_connector  # loads aiohttp_socks

    return create_connector(proxy, NotSent)
