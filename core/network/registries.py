"""The package registries that this machine uses, and the download hosts that they point to."""

import asyncio
import contextlib
import html
import json
import logging
import re
import time
from urllib.parse import unquote, urljoin, urlsplit

import h11

from core.base.hosts import DEFAULT_PORTS, Endpoint
from core.network import addresses
from core.network.package_managers import Registry, find_registries
from core.network.requests import Request
from core.network.upstream import Route, Upstream, basic_login
from core.services import Services

log = logging.getLogger(__name__)

REFRESH_SECONDS = 600
SAMPLE_TIMEOUT_SECONDS = 10
MAX_SAMPLE_BYTES = 2**20
MAX_SAMPLE_REDIRECTS = 3
MAX_REDIRECTS_KEPT = 1000
_FILE_LINK = re.compile(r"""href=["']([^"'#]+\.(?:whl|tar\.gz))["'#]""")


class Registries:
    """Learns nothing until a command names a host that no list covers."""

    def __init__(self, services: Services, upstream: Upstream) -> None:
        self._services, self._upstream = services, upstream
        self._registries: dict[Registry, Endpoint] = {}
        self._sources: dict[Endpoint, Endpoint] = {}  # each known host, and the registry that it belongs to
        self._redirects: dict[tuple[Endpoint, str], Endpoint] = {}  # the same for each recent redirect's target
        self._found_at = -float("inf")
        self._finding: asyncio.Task[None] | None = None
        self._sampling: asyncio.Task[None] | None = None

    async def registry_of(self, endpoint: Endpoint) -> Endpoint | None:
        """Return the endpoint itself if it is a registry, or the registry that points to it, or None."""
        if endpoint not in self._sources:
            if self._finding is None or time.monotonic() > self._found_at + REFRESH_SECONDS:
                self._found_at, self._sampling = time.monotonic(), None
                self._finding = self._services.tasks.start(self._find())
            await asyncio.shield(self._finding)
        if endpoint not in self._sources and endpoint.address is None:
            self._sampling = self._sampling or self._services.tasks.start(self._read_samples())
            await asyncio.shield(self._sampling)
        return self._sources.get(endpoint)

    def note_redirect(self, source: Endpoint, path: str, location: str) -> None:
        """Remember an address to which a registry redirects.

        Its host is not opened as a whole, because that is often a storage service where anyone can have a bucket.
        """
        registry = self._sources.get(source) or self.redirected_from(source, path)
        if registry and (endpoint := _endpoint_of(location)):
            target = urlsplit(location)._replace(scheme="", netloc="", fragment="").geturl()
            self._redirects[endpoint, unquote(target)] = registry
            if len(self._redirects) > MAX_REDIRECTS_KEPT:
                del self._redirects[next(iter(self._redirects))]

    def redirected_from(self, endpoint: Endpoint, path: str | None = None) -> Endpoint | None:
        """Return the registry that has redirected to this path of the endpoint, or with None, to any path."""
        if path is not None:
            return self._redirects.get((endpoint, unquote(path)))
        return next((registry for (host, _), registry in self._redirects.items() if host == endpoint), None)

    async def _find(self) -> None:
        found = await find_registries(self._services.environ)
        self._registries = {registry: endpoint for registry in found if (endpoint := _endpoint_of(registry.url))}
        current = set(self._registries.values())
        kept = {host: registry for host, registry in self._sources.items() if registry in current}
        self._sources = kept | {endpoint: endpoint for endpoint in current}

    async def _read_samples(self) -> None:
        """Read one page of each registry. A lock file or a cache sends a command straight to the download host."""
        await asyncio.gather(*(self._read_sample(*item) for item in self._registries.items() if item[0].sample_page))

    async def _read_sample(self, registry: Registry, endpoint: Endpoint) -> None:
        try:
            async with asyncio.timeout(SAMPLE_TIMEOUT_SECONDS):
                url, page = await self._fetch(f"{registry.url.rstrip('/')}/{registry.sample_page}")
            links = [urljoin(url, link) for link in _download_links(page)]
        except (h11.ProtocolError, OSError, ValueError) as error:
            log.info("Cannot read the download hosts of %s: %s", endpoint, type(error).__name__)
            return
        for host in filter(None, map(_endpoint_of, links)):
            self._sources.setdefault(host, endpoint)

    async def _fetch(self, url: str) -> tuple[str, bytes]:
        """Return the address of a page after any redirects, and its start."""
        registry = _endpoint_of(url)
        for _ in range(MAX_SAMPLE_REDIRECTS):
            request = _get_request(url)
            found = await addresses.find_addresses(request.endpoint)
            if request.endpoint != registry and not all(map(addresses.is_public, found)):
                break
            route = Route(request.endpoint, found)
            with contextlib.closing(await self._upstream.open(route, request.scheme)) as server:
                await server.send(self._upstream.head_for(route, request))
                response = await server.receive_response()
                if not (location := dict(response.headers).get(b"location")):
                    return url, await server.receive_start(MAX_SAMPLE_BYTES) if response.status_code == 200 else b""
            url = urljoin(url, location.decode())
        return url, b""


def _get_request(url: str) -> Request:
    """Build the request for a URL, which may hold a login."""
    parts, headers = urlsplit(url), [(b"host", b""), (b"user-agent", b"talaria")]
    if parts.username:
        headers.append((b"authorization", basic_login(url)))
    target = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    return Request.parse(h11.Request(method="GET", target=target, headers=headers), None)


def _endpoint_of(text: str) -> Endpoint | None:
    with contextlib.suppress(KeyError, ValueError):
        url = urlsplit(text)
        return Endpoint.parse(url.netloc.rpartition("@")[2], DEFAULT_PORTS[url.scheme])
    return None


def _download_links(page: bytes) -> list[str]:
    """Return the links that the registry itself writes. A package's author writes the others, such as its homepage."""
    text = page.decode(errors="replace")
    if not text.lstrip().startswith("{"):
        return [html.unescape(link) for link in _FILE_LINK.findall(text)]
    match json.loads(text):
        case {"dl": str(link)} | {"dist": {"tarball": str(link)}}:
            return [link]
    return []
