"""Checks where each request to the page comes from and who is signed in, and sets the security headers."""

import asyncio
import re
from typing import Protocol
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from core.platforms.types import Caller

CALLER = web.RequestKey("caller", Caller)  # who is signed in
PUBLIC = "public-"  # starts the name of a route that needs no sign-in
RECHECK_SECONDS = 0.5  # how often the sign-in of a request that is still open is checked again

# Any port is allowed, since a tunnel may change it. Any other host name would mean DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SignIns(Protocol):
    """Who may use one server's page."""

    realm: str  # tells the page how people sign in here
    refusal: str  # why a token does not work

    async def find_caller(self, token: str) -> Caller | None:
        """Return whose token this is, with the role that they have now."""


def token_of(request: web.Request) -> str:
    """The token is in a header, because a cookie would also go to every other port, where an agent may be listening."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme == "Bearer" else ""


def origin_middleware(public_url: str = "") -> Middleware:
    """Refuse a request for another host name than loopback's or `public_url`'s, and one that another site makes."""
    public = urlsplit(public_url.lower())
    public_host = re.compile(re.escape(re.sub(r":\d+$", "", public.netloc)) + r"(:\d+)?")  # a proxy may drop the port
    public_origin = f"{public.scheme}://{public.netloc}".removesuffix(":443" if public.scheme == "https" else ":80")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origins = request.headers.get("Host", "").lower(), [public_origin] if public_url else []
        if _LOOPBACK.fullmatch(host):
            origins.append(f"http://{host}")
        elif not (public_url and public_host.fullmatch(host)):
            raise web.HTTPForbidden(text=f"Open this page at {public_url or '127.0.0.1 or localhost'}.")
        if request.headers.get("Origin", origins[0]) not in origins:
            raise web.HTTPForbidden(text="Other sites may not call this one.")
        return await handler(request)

    return check


def sign_in_middleware(sign_ins: SignIns) -> Middleware:
    """Require a token, except on public routes, and end a stream or long poll when its sign-in does."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (request.match_info.route.name or "").startswith(PUBLIC):
            return await handler(request)
        if caller := await sign_ins.find_caller(token_of(request)):
            request[CALLER] = caller
            if request.method != "GET":  # a command that has started is left to finish
                return await handler(request)
            if (response := await _while_signed_in(sign_ins, request, handler)) is not None:
                return response
        raise web.HTTPUnauthorized(
            text=sign_ins.refusal, headers={"WWW-Authenticate": f'Bearer realm="{sign_ins.realm}"'}
        )

    return check


async def _while_signed_in(sign_ins: SignIns, request: web.Request, handler: Handler) -> web.StreamResponse | None:
    """Return the handler's response, or cancel it and return None once the token no longer gives the same caller."""
    handling = asyncio.ensure_future(handler(request))
    try:
        while True:
            await asyncio.wait([handling], timeout=RECHECK_SECONDS)
            if handling.done():
                return handling.result()
            if (caller := await sign_ins.find_caller(token_of(request))) != request[CALLER]:
                # A response that has begun cannot be replaced. With another role, the page just has to ask again.
                if (request.writer.output_size or caller) and request.transport:
                    request.transport.abort()
                return None
    finally:
        handling.cancel()
        await asyncio.wait([handling])


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
