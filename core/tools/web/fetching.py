"""Downloads from the open web. Each fetch has a client of its own, so no cookie passes from one person to another."""

import asyncio
import socket
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError
from yarl import URL

from core.http import proxy_for
from core.refusal import Refusal
from core.settings.profiles import Profile
from core.tools.web import addresses

SECONDS = 30
MOST_REDIRECTS = 8
HEADERS = {"user-agent": "Mozilla/5.0 (compatible; Talaria)"}


@dataclass(frozen=True)
class Page:
    url: str
    media_type: str
    charset: str | None
    content: bytes


async def fetch(profile: Profile, address: str, limit: int) -> Page:
    """Every hop is checked before it is connected to."""
    url = addresses.parsed(address)
    try:
        async with asyncio.timeout(SECONDS):
            for _ in range(MOST_REDIRECTS + 1):
                async with await _client(profile, url) as client, client.get(url, allow_redirects=False) as response:
                    if response.status // 100 != 3 or "location" not in response.headers:
                        return await _page(response, limit)
                    url = addresses.parsed(str(url.join(URL(response.headers["location"]))))
    except TimeoutError:
        raise Refusal("{host} did not answer within {seconds} s.", host=url.host or "", seconds=SECONDS) from None
    except (aiohttp.ClientError, ProxyError, ProxyConnectionError, OSError, ValueError) as error:
        raise Refusal("Cannot fetch from {host}: {cause}", host=url.host or "", cause=str(error)) from None
    raise Refusal("{url} redirects too many times.", url=address)


async def _client(profile: Profile, url: URL) -> aiohttp.ClientSession:
    allowed = await addresses.checked(url, profile.settings.security)
    proxy = proxy_for(str(url), profile.env)
    if proxy and proxy.startswith("socks"):
        return aiohttp.ClientSession(
            connector=ProxyConnector.from_url(proxy.replace("socks5h:", "socks5:")), headers=HEADERS
        )
    connector = aiohttp.TCPConnector(resolver=None if proxy else _Pinned(allowed))
    return aiohttp.ClientSession(connector=connector, headers=HEADERS, proxy=proxy)


async def _page(response: aiohttp.ClientResponse, limit: int) -> Page:
    if not response.ok:
        raise Refusal("{host} answered HTTP {status}.", host=response.url.host or "", status=response.status)
    content = bytearray()
    async for chunk in response.content.iter_chunked(65536):
        content += chunk
        if len(content) > limit:
            raise Refusal("{url} is larger than the limit of {limit} bytes.", url=str(response.url), limit=limit)
    return Page(str(response.url), response.content_type, response.charset, bytes(content))


@dataclass
class _Pinned(AbstractResolver):
    addresses: list[str]

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        families = {address: socket.AF_INET6 if ":" in address else socket.AF_INET for address in self.addresses}
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=flags)
            for address, kind in families.items()
        ]

    async def close(self) -> None:
        pass
