"""Signs in to MCP servers with OAuth, through the official SDK, which also refreshes the tokens.

Nothing listens at the redirect address. The person copies it from their browser and sends it back, so the gateway needs
no public address, and the chat proves who finishes the sign-in.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_address

import httpx2
from mcp.client.oauth import (
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
)

from core.base.errors import UserError
from core.base.hosts import Endpoint
from core.base.http import proxy_for, tls_context
from core.base.text import Phrase, code
from core.network.addresses import Scope, find_addresses, scope_of
from core.platforms.audience import TEAM
from core.storage.sqlite import Database, Tx
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnection
from core.tools.mcp.sign_ins import Link, SignIn

REDIRECT_URI = "http://127.0.0.1:27890/mcp-sign-in/{issuer_hash}"


async def auth_for(server: McpConnection) -> UserAuth:
    """Return what adds the sign-in's token to each request."""
    options = server.settings.oauth
    settings = ServerSettings(
        issuer=options.issuer or None,
        scopes=options.scope.split() or None,
        redirect_uri=options.redirect_uri or REDIRECT_URI,
        allow_fixed_redirect_uri=bool(options.redirect_uri),
    )
    if options.client_id:
        issuer = options.issuer or await _first_issuer(server, settings)
        secret = options.client_secret or None
        settings = replace(
            settings, client=RegisteredClient(issuer=issuer, client_id=options.client_id, client_secret=secret)
        )
    return _build_auth(server, settings)


async def start(server: McpConnection, person: str) -> str:
    """Return a sign-in link that only this person can finish."""
    await server.probe()  # the server's refusal says where to sign in, and for which scopes
    challenge = Challenge.model_validate_json(server.challenge) if server.challenge else None
    with _reporting_errors(server):
        request = await (await auth_for(server)).start_authorization(challenge, session_id=person)
    link = Link(request.state, person, server.sign_in.owner.key, server.profile.name, server.name)
    await server.services.db.write(partial(sign_ins.add_link, link=link))
    return request.url


async def finish(server: McpConnection, person: str, address: str) -> None:
    """Exchange the code in the redirect address for tokens, and store them."""
    with _reporting_errors(server):
        await (await auth_for(server)).finish_authorization(address, session_id=person)


async def revoke(server: McpConnection) -> bool:
    """Ask the authorization server to revoke the tokens, and return whether it did."""
    try:
        return await (await auth_for(server)).delete_tokens()
    except OAuthError:
        return False


def _build_auth(server: McpConnection, settings: ServerSettings) -> UserAuth:
    options, sign_in = server.settings.oauth, server.sign_in
    app = OAuthApp(
        options.client_name,
        store=_Store(server.services.db, sign_in),
        client_metadata_url=options.client_metadata_url or None,
        server_settings={sign_in.url: settings},
        http_client_factory=lambda: httpx2.AsyncClient(transport=_CheckedTransport(server), trust_env=False),
    )
    return app.auth(sign_in.url, user_id=sign_in.owner.key, account=sign_in.server)


async def _first_issuer(server: McpConnection, settings: ServerSettings) -> str:
    """Return the authorization server that this MCP server first named. The client's secret goes to no other."""
    db, key = server.services.db, f"issuer {server.settings.oauth.client_id} {server.settings.url}"
    if known := await db.read(partial(sign_ins.get_value, key=key)):
        return known
    issuer = (await _build_auth(server, settings).discover()).authorization_server.issuer
    await db.write(lambda tx: sign_ins.set_value(tx, SignIn(TEAM, "", server.settings.url), key, "issuer", issuer))
    return issuer


@contextlib.contextmanager
def _reporting_errors(server: McpConnection) -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        text = Phrase(
            "An admin must first register a client at {issuer}, with the redirect address {address}, and set {key}.",
            issuer=code(error.issuer),
            address=code(error.redirect_uri),
            key=code(f"mcp_servers.{server.name}.oauth.client_id"),
        )
        raise UserError("{text}", text=text) from None
    except (OAuthError, ValueError) as error:  # the SDK raises `ValueError` for settings that it cannot use
        text = Phrase("The sign-in to {name} failed: {cause}", name=server.name, cause=str(error))
        raise UserError("{text}", text=text) from None


@dataclass(frozen=True)
class _Store:
    """The SDK's `OAuthStore`, for one sign-in."""

    db: Database
    sign_in: SignIn

    async def get(self, key: StoreKey, /) -> str | None:
        return await self.db.read(partial(sign_ins.get_value, key=str(key)))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        def swap(tx: Tx) -> bool:
            if sign_ins.get_value(tx, str(key)) != expected:
                return False
            sign_ins.set_value(tx, self.sign_in, str(key), key.kind, value, ttl)
            return True

        return await self.db.write(swap)


class _CheckedTransport(httpx2.AsyncBaseTransport):
    """Sends OAuth requests, whose addresses the MCP server chooses. A public server cannot choose a private one."""

    def __init__(self, server: McpConnection) -> None:
        self._server = server
        self._transports = contextlib.AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        settings = self._server.settings
        allowed = {Scope.PUBLIC}
        for configured in filter(None, (settings.url, settings.oauth.issuer)):
            allowed |= await _scopes_of(httpx2.URL(configured))
        if not await _scopes_of(request.url) <= allowed:
            raise OAuthError(f"{request.url.host} is a private address. If it is the right one, set oauth.issuer")
        proxy = proxy_for(str(request.url), self._server.profile.env)
        transport = httpx2.AsyncHTTPTransport(verify=tls_context(), proxy=proxy)
        return await (await self._transports.enter_async_context(transport)).handle_async_request(request)

    async def aclose(self) -> None:
        await self._transports.aclose()


async def _scopes_of(url: httpx2.URL) -> set[Scope]:
    addresses = await find_addresses(Endpoint(url.raw_host.decode(), url.port or 443))
    return {scope_of(ip_address(address)) for address in addresses}
