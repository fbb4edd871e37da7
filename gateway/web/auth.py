"""Authenticates the dashboard's requests, and sets its security headers."""

import hmac
import re
from dataclasses import replace

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from core.platforms.types import OPERATOR, Caller

CALLER = web.RequestKey("caller", Caller)  # who is signed in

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


def auth_middleware(token: str) -> Middleware:
    """Require a loopback host, the same origin and, except for the page's own files, the token.

    The token is sent in a header, because a cookie would also go to every other port, where an agent may be listening.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host):
            raise web.HTTPForbidden(text="Open this page at 127.0.0.1 or localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Other sites may not call this one.")
        authorization = request.headers.get("Authorization", "").encode(errors="replace")
        if request.match_info.route.name != "page" and not hmac.compare_digest(
            authorization, f"Bearer {token}".encode()
        ):
            raise web.HTTPUnauthorized(text="That is not the token.", headers={"WWW-Authenticate": "Bearer"})
        request[CALLER] = replace(OPERATOR, name="operator")
        return await handler(request)

    return check


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
