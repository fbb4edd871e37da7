"""Connects to a host, directly or through a company's proxy."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import aiohappyeyeballs
import h11
import python_socks
from python_socks.async_.asyncio import Proxy as ProxyClient

from core.base.hosts import Endpoint
from core.base.http import proxy_for
from core.network.http_stream import HttpStream
from core.network.requests import Request

CONNECT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Route:
    """An endpoint that may be reached, and the addresses that were checked. A second lookup could return others."""

    endpoint: Endpoint
    addresses: tuple[str, ...]  # empty if only a company's proxy can find the host


class Upstream:
    """Opens the proxy's outgoing connections. Its methods raise `OSError`."""

    def __init__(self, env: Mapping[str, str], trusted: ssl.SSLContext) -> None:
        self._env, self._trusted = env, trusted

    async def open_tunnel(self, route: Route) -> HttpStream:
        """Connect, and send nothing."""
        endpoint = route.endpoint
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            if company_proxy := self._company_proxy(route, "https"):
                return await _connect_through(company_proxy, endpoint)
            return await _connect(route)

    async def open(self, route: Route, scheme: str) -> HttpStream:
        """Connect for requests that `head_for` builds."""
        if scheme == "https":
            stream = await self.open_tunnel(route)
            await stream.writer.start_tls(self._trusted, server_hostname=route.endpoint.host)
            return stream
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            if not (company_proxy := self._company_proxy(route, scheme)):
                return await _connect(route)
            if (url := urlsplit(company_proxy)).scheme != "http":
                return await _connect_through(company_proxy, route.endpoint)
            found = await asyncio.get_running_loop().getaddrinfo(url.hostname, url.port or 80, type=socket.SOCK_STREAM)
            return await HttpStream.wrap(h11.CLIENT, await aiohappyeyeballs.start_connection(found))

    def head_for(self, route: Route, request: Request) -> h11.Request:
        """Build the head to send. An HTTP proxy takes plain HTTP by its whole URL, and seldom tunnels to port 80."""
        target, headers = request.path, request.headers
        if request.scheme == "http" and (url := urlsplit(self._company_proxy(route, "http"))).scheme == "http":
            target = f"http://{request.endpoint.authority('http')}{request.path}"
            if url.username:
                headers = [*headers, (b"proxy-authorization", basic_login(url.geturl()))]
        return h11.Request(method=request.method, target=target, headers=headers)

    def _company_proxy(self, route: Route, scheme: str) -> str:
        if any(ip_address(address).is_loopback for address in route.addresses):
            return ""
        proxy = (proxy_for(f"{scheme}://{route.endpoint}", self._env) or "").replace("socks5h://", "socks5://")
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def basic_login(url: str) -> bytes:
    """Return the header value for the user and password in a URL."""
    parts = urlsplit(url)
    return b"Basic " + base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())


async def _connect(route: Route) -> HttpStream:
    if not route.addresses:
        raise OSError("there is no such host")
    port = route.endpoint.port
    found = [
        entry
        for address in route.addresses
        for entry in socket.getaddrinfo(address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    ]
    return await HttpStream.wrap(h11.CLIENT, await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=0.25))


async def _connect_through(company_proxy: str, endpoint: Endpoint) -> HttpStream:
    try:
        client = ProxyClient.from_url(company_proxy, rdns=True)
    except ValueError:  # its text would show the proxy's password
        raise OSError("the company's proxy must be written as http://HOST:PORT or socks5://HOST:PORT") from None
    try:
        return await HttpStream.wrap(h11.CLIENT, await client.connect(endpoint.host, endpoint.port))
    except (python_socks.ProxyError, python_socks.ProxyTimeoutError) as error:
        raise OSError(f"the company's proxy answered: {error}") from None
