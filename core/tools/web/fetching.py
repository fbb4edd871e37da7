"""Downloads pages from the web. Each fetch has its own client, so no cookie passes from one person to another."""

import asyncio
import socket
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from core.base.errors import UserError
from core.base.http import create_client, proxy_for
from core.parsers.file_types import is_document
from core.settings.profiles import Profile
from core.tools.web import addresses

TIMEOUT_SECONDS = 30
MAX_REDIRECTS = 8
MAX_HEADER_BYTES = 65_536  # some sites' content security policies exceed aiohttp's default
HEADERS = {"user-agent": "Mozilla/5.0 (compatible; Talaria)"}


@dataclass(frozen=True)
class WebPage:
    """A downloaded page. `url` is its address after redirects."""

    url: str
    media_type: str
    charset: str | None
    content: bytes

    @property
    def path(self) -> str:
        return URL(self.url).path


async def fetch(profile: Profile, address: str, limit: int, document_limit: int = 0) -> WebPage:
    """Download at most `limit` bytes, or `document_limit` of a document, if that is more.

    Redirects are followed. Each address is checked before connecting to it.
    """
    url = addresses.parse_url(address)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            for _ in range(MAX_REDIRECTS + 1):
                async with await _client(profile, url) as client, client.get(url, allow_redirects=False) as response:
                    if response.status // 100 != 3 or "location" not in response.headers:
                        return await _read_page(response, limit, document_limit)
                    url = addresses.parse_url(str(url.join(URL(response.headers["location"]))))
    except TimeoutError:
        raise UserError(
            "{host} did not answer within {seconds} s.", host=url.host or "", seconds=TIMEOUT_SECONDS
        ) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise UserError("Cannot fetch from {host}: {cause}", host=url.host or "", cause=str(error)) from None
    raise UserError("{url} redirects too many times.", url=address)


async def _client(profile: Profile, url: URL) -> aiohttp.ClientSession:
    allowed = await addresses.resolve_allowed(url, profile.settings.security)
    options: dict[str, Any] = {
        "headers": HEADERS,
        "max_line_size": MAX_HEADER_BYTES,
        "max_field_size": MAX_HEADER_BYTES,
    }
    if proxy := proxy_for(str(url), profile.env):
        return create_client(proxy, **options)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=_PinnedResolver(allowed)), **options)


async def _read_page(response: aiohttp.ClientResponse, limit: int, document_limit: int) -> WebPage:
    if not response.ok:
        raise UserError("{host} answered HTTP {status}.", host=response.url.host or "", status=response.status)
    content = bytearray()
    async for chunk in response.content.iter_chunked(65536):
        content += chunk
        if limit < min(len(content), document_limit) and is_document(response.url.path, bytes(content[:1024])):
            limit = document_limit
        if len(content) > limit:
            raise UserError("{url} is larger than the limit of {limit} bytes.", url=str(response.url), limit=limit)
    return WebPage(str(response.url), response.content_type, response.charset, bytes(content))


@dataclass
class _PinnedResolver(AbstractResolver):
    """Returns addresses that have already been checked, which prevents DNS rebinding."""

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
