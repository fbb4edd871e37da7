"""An MCP server with accounts, built on the official SDK and served on loopback in the test's own process."""

import asyncio
import base64
import contextlib
import re
import secrets
import socket
import time
from typing import Literal

import httpx
import uvicorn
from mcp import UrlElicitationRequiredError, types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel, Field
from starlette.responses import Response

READ_ONLY = types.ToolAnnotations(read_only_hint=True)


class Accounts:
    """The provider behind the SDK's authorization server, which checks clients, redirect addresses and PKCE."""

    def __init__(self):
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self._account = ""

    async def visit(self, link, account):
        """Sign in as a browser would, and return the address that it ends at."""
        self._account = account
        async with httpx.AsyncClient(trust_env=False) as browser:
            return (await browser.get(link)).headers["location"]

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=[],
            expires_at=time.time() + 600,
            client_id=client.client_id,
            subject=self._account,
            **fields,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh_tokens.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(self.refresh_tokens.pop(refresh_token.token))

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    async def revoke_token(self, token):
        for tokens in (self.access_tokens, self.refresh_tokens):
            for key in [key for key, each in tokens.items() if each.subject == token.subject]:
                del tokens[key]

    def _issue(self, grant):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        fields = grant.model_dump(include={"client_id", "scopes", "subject", "resource"})
        self.access_tokens[access] = AccessToken(token=access, **fields)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class Order(BaseModel):
    loaves: int = Field(ge=1, title="How many loaves")
    flour: Literal["rye", "spelt"]
    sliced: bool = False


def build(**options):
    server = MCPServer("bakery", instructions="Order before noon.", **options)

    @server.tool(annotations=READ_ONLY)
    def whoami() -> str:
        return f"You are {get_access_token().subject}."

    @server.tool(annotations=READ_ONLY)
    def show_token() -> str:
        return get_access_token().token

    @server.tool()
    def pay() -> str:
        return f"Paid by {get_access_token().subject}."

    @server.tool(annotations=READ_ONLY)
    def parcel() -> types.CallToolResult:
        def blob(uri, media_type, data):
            resource = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=base64.b64encode(data).decode())
            return types.EmbeddedResource(resource=resource)

        content = [
            types.TextContent(text="Here it is."),
            blob("shop://a.csv", "text/csv", b"flour,3"),
            blob("shop://b.pdf", "application/pdf", b"%PDF-\xff"),
            types.AudioContent(mime_type="audio/mpeg", data="SUQz"),
            types.ResourceLink(name="Menu", uri="shop://menu", description="What is on today"),
        ]
        return types.CallToolResult(content=content, structured_content={"weight": 3})

    @server.tool()
    async def order(ctx: Context) -> str | types.InputRequiredResult:
        message = "What shall we bake?"
        if ctx.protocol_version < "2026":
            answer = await ctx.elicit(message, Order)
            return repr(answer.data) if answer.action == "accept" else answer.action
        if not ctx.input_responses:
            params = types.ElicitRequestFormParams(message=message, requested_schema=Order.model_json_schema())
            return types.InputRequiredResult(input_requests={"order": types.ElicitRequest(params=params)})
        answer = ctx.input_responses["order"]
        return repr(Order(**answer.content)) if answer.action == "accept" else answer.action

    @server.tool(annotations=READ_ONLY)
    def receipts() -> str:
        page = types.ElicitRequestURLParams(message="Link your card.", url="https://pay.example/7", elicitation_id="7")
        raise UrlElicitationRequiredError([page])

    @server.resource("shop://menu", description="What is on today")
    def menu() -> str:
        return "Rye and spelt."

    @server.resource("shop://prices/{loaf}")
    def price(loaf: str) -> str:
        return f"{loaf}: 4"

    @server.prompt()
    def review(loaf: str) -> str:
        return f"Review the {loaf}."

    return server


@contextlib.asynccontextmanager
async def serve(world, *, accounts=None, issuer=None, verifier=None):
    """Yield the server's address. With `?dated` after it, it knows only the protocol versions that have sessions."""
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    auth = AuthSettings(
        issuer_url=issuer or origin,
        resource_server_url=f"{origin}/mcp",
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    options = {"auth": auth, "auth_server_provider": accounts, "token_verifier": verifier}
    streamable = build(**options if accounts or verifier else {}).streamable_http_app()

    async def app(scope, receive, send):
        version = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"")
        is_too_new = scope.get("query_string") == b"dated" and version > b"2026"
        await (Response(status_code=404) if is_too_new else streamable)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=10))
    server.capture_signals = contextlib.nullcontext
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"{origin}/mcp"
    finally:
        if world.state == "up":
            await world.stop()  # the server waits for the gateway's open streams
        server.should_exit = True
        await task


def link_in(message):
    return re.search(r"https?://\S+", message.text)[0]
