"""Serves one connection from a command: checks each request, and relays it or refuses it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from http import HTTPStatus

import h11

from core.base.hosts import Endpoint
from core.network import credentials
from core.network.certificates import CertificateAuthority
from core.network.credentials import SecretInResponse, SignedRequest
from core.network.downloads import Download
from core.network.http_stream import CHUNK_BYTES, MAX_HEAD_BYTES, HttpStream
from core.network.permissions import Refused
from core.network.policy import ConnectionPolicy, ResponseListener
from core.network.queries import MAX_QUERY_BYTES
from core.network.requests import Request, end_to_end
from core.network.upstream import Route, Upstream

DISCARD_SECONDS = 2


class Connection:
    """A client's connection, with at most one to a host."""

    def __init__(
        self,
        client: HttpStream,
        policy: ConnectionPolicy,
        upstream: Upstream,
        authority: CertificateAuthority,
        report: Callable[[str], object],  # tells the model, since few programs show a proxy's reason
    ) -> None:
        self._client, self._policy, self._upstream = client, policy, upstream
        self._authority, self._report = authority, report
        self._tunnel: tuple[str, Endpoint] | None = None  # the scheme and endpoint of a tunnel whose requests are read
        self._routes: dict[Endpoint, Route] = {}
        self._server: HttpStream | None = None
        self._server_origin: tuple[str, Endpoint] | None = None

    async def serve(self) -> None:
        try:
            with contextlib.suppress(OSError, h11.ProtocolError):  # either side may go away at any time
                await self._serve_requests()
        finally:
            self._client.close()
            self._close_server()

    async def _serve_requests(self) -> None:
        try:
            while isinstance(head := await self._client.receive(), h11.Request):
                if head.method == b"CONNECT" and not self._tunnel:
                    can_continue = await self._connect(Endpoint.parse(head.target.decode()))
                else:
                    can_continue = await self._forward(Request.parse(head, self._tunnel))
                if not can_continue:
                    break
        except Refused as refusal:
            await self._fail(HTTPStatus.FORBIDDEN, str(refusal))
        except SecretInResponse:
            await self._fail(HTTPStatus.BAD_GATEWAY, "Stopped a response, because it repeats a credential.")
        except _Unreachable as error:
            await self._fail(HTTPStatus.BAD_GATEWAY, str(error))
        except OSError:
            raise  # a certificate's error is a `ValueError` too
        except (ValueError, h11.RemoteProtocolError) as error:
            await self._fail(HTTPStatus.BAD_REQUEST, f"The proxy got a broken HTTP message: {str(error)[:200]}")

    async def _connect(self, endpoint: Endpoint) -> bool:
        """Answer a CONNECT request. Returns True if the requests inside the tunnel are to be read."""
        client = self._client
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise ValueError("CONNECT takes no body")
        route = await self._route(endpoint)
        if not client.is_open:  # it gave up waiting
            return False
        established = h11.Response(status_code=200, reason="Connection established", headers=[])
        if self._policy.may_tunnel(route.endpoint):
            with _reaching(endpoint):
                self._server = await self._upstream.open_tunnel(route)
            await client.send(established)
            await self._server.write(client.state.trailing_data[0])
            await asyncio.gather(_copy(client, self._server), _copy(self._server, client))
            return False
        self._tunnel = ("http" if endpoint.port == 80 else "https"), endpoint
        await client.send(established)
        client.state = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        if self._tunnel[0] == "https":
            try:
                await client.writer.start_tls(self._authority.server_context(endpoint.host))
            except OSError:
                self._report(
                    f"A connection to {endpoint} failed. The proxy reads the requests to that host, so a program must"
                    " speak HTTPS and trust the certificates in $SSL_CERT_FILE."
                )
                return False
        return True

    async def _forward(self, request: Request) -> bool:
        """Relay one request and its response. Returns True if another may follow."""
        client = self._client
        route = await self._route(request.endpoint)
        signed = credentials.sign(request, self._policy.credentials)
        if client.state.they_are_waiting_for_100_continue:
            await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        limit = MAX_QUERY_BYTES if request.may_be_query else self._policy.checked_body_bytes(request)
        body_start = await client.receive_start(limit) if limit else b""
        download = None
        if (body := request.download_body(body_start)) is not None:
            download = await self._policy.check_download(route, signed, body)
        else:
            await self._policy.check_upload(route, signed, body_start)
        async with self._policy.watch(request) as listener:
            server, response = await self._exchange(route, download or Download(signed.request, body_start))
            await self._relay_response(server, response, signed, listener)
        if not server.start_next_request():
            self._close_server()
        return client.start_next_request()

    async def _exchange(self, route: Route, outgoing: Download) -> tuple[HttpStream, h11.Response]:
        """Send a request that was allowed, and return the head of its response."""
        missed = False
        try:
            if not self._client.is_open:
                raise ConnectionResetError("it gave up waiting for an admin, and takes the request to have failed")
            server = await self._open_server(route, outgoing.request.scheme)
            missed = True
            await self._send_request(server, self._upstream.head_for(route, outgoing.request), outgoing.body)
            response = await server.receive_response()
            missed = response.status_code >= HTTPStatus.BAD_REQUEST
            return server, response
        finally:
            if outgoing.on_answer:
                outgoing.on_answer(missed)

    async def _send_request(self, server: HttpStream, head: h11.Request, body_start: bytes) -> None:
        await server.send(head)
        try:
            await server.send(h11.Data(body_start))
            await _send_body(self._client.receive_body(), server)
        except ConnectionError:
            if not self._client.is_open:  # otherwise it is the host, which may answer before it has the whole body
                raise

    async def _relay_response(
        self, server: HttpStream, response: h11.Response, signed: SignedRequest, listener: ResponseListener | None
    ) -> None:
        headers, body = end_to_end(response.headers), server.receive_body()
        if signed.secrets:
            head = b"\n".join((response.reason, *map(b": ".join, response.headers.raw_items())))
            if any(secret in head for secret in signed.secrets):
                raise SecretInResponse
            headers = [header for header in headers if header[0] != b"set-cookie"]  # a session is as good as the secret
            body = credentials.stop_at_secret(body, signed.secrets)
        if listener:
            listener(response.status_code, b"")
            body = _copy_to(partial(listener, response.status_code), body)
        if location := dict(headers).get(b"location"):
            self._policy.note_redirect(signed.request, location.decode("latin-1"))
        await self._client.send(h11.Response(status_code=response.status_code, reason=response.reason, headers=headers))
        await _send_body(body, self._client)

    async def _route(self, endpoint: Endpoint) -> Route:
        if endpoint not in self._routes:
            self._routes = {endpoint: await self._policy.route(endpoint)}
        return self._routes[endpoint]

    async def _open_server(self, route: Route, scheme: str) -> HttpStream:
        if not (self._server and self._server.is_open and self._server_origin == (scheme, route.endpoint)):
            self._close_server()
            with _reaching(route.endpoint):
                self._server = await self._upstream.open(route, scheme)
            self._server_origin = scheme, route.endpoint
        return self._server

    def _close_server(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    async def _fail(self, status: HTTPStatus, reason: str) -> None:
        """Report the reason, and send it unless a response has begun."""
        self._report(reason)
        client, body = self._client, f"{reason}\n".encode()
        headers = [("content-type", "text/plain"), ("content-length", str(len(body))), ("connection", "close")]
        await client.send(h11.Response(status_code=status.value, reason=status.phrase, headers=headers))
        await client.send(h11.Data(body))
        async with asyncio.timeout(DISCARD_SECONDS):  # closing with input unread would lose the response
            while await client.reader.read(CHUNK_BYTES):
                pass


class _Unreachable(Exception):
    """An allowed host could not be reached."""


@contextlib.contextmanager
def _reaching(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _Unreachable(f"Cannot reach {endpoint}: {str(error) or 'it does not answer'}.") from None


async def _copy_to(listener: Callable[[bytes], object], chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        listener(chunk)
        yield chunk


async def _send_body(chunks: AsyncIterator[bytes], to: HttpStream) -> None:
    async for chunk in chunks:
        await to.send(h11.Data(chunk))
    await to.send(h11.EndOfMessage())


async def _copy(source: HttpStream, to: HttpStream) -> None:
    """Copy one direction of a tunnel, and pass on its end."""
    try:
        while data := await source.reader.read(CHUNK_BYTES):
            await to.write(data)
        if not to.writer.is_closing():
            to.writer.write_eof()
    except OSError:
        source.close()
        to.close()
