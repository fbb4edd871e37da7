"""The httpx client for search, speech, forges and other plain APIs. It sends over the shared connections."""

import ssl

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from core.base.http import ConnectionPool


class _PoolTransport(httpx.AsyncBaseTransport):
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        # The pool verifies with the certificates that aiohttp has already loaded. Given a client, `AiohttpTransport`
        # does not use `verify`, but would load them again for the default.
        self._unused_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            client = self._pool.client_for(f"{request.url.scheme}://{request.url.netloc.decode()}")
        except aiohttp.ClientError as error:
            raise httpx.ProxyError(str(error)) from None
        return await AiohttpTransport(verify=self._unused_context, client=client).handle_async_request(request)


def create_httpx_client(pool: ConnectionPool) -> httpx.AsyncClient:
    """Create a client that holds no connection of its own, so only the pool needs closing."""
    return httpx.AsyncClient(transport=_PoolTransport(pool), trust_env=False, timeout=httpx.Timeout(600, connect=10))
