"""The dashboard's HTTP server: the page's files, its views, and the commands that it may call."""

import asyncio
import contextlib
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from core.base.errors import ConfigError, UserError
from core.base.home import get_env_variable
from core.base.text import Phrase, code
from core.commands.command import Reply
from core.kanban.service import BoardService
from core.services import Services
from gateway.web.auth import CALLER, add_security_headers, auth_middleware
from gateway.web.routes import PageRoutes

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Dashboard:
    """Serves the dashboard on loopback. Whoever has the token acts as the operator."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._configured_token = get_env_variable(services.profile.env, "DASHBOARD_TOKEN")
        if self._configured_token and not re.fullmatch(r"[!-~]{16,}", self._configured_token):
            raise ConfigError("TALARIA_DASHBOARD_TOKEN needs at least 16 characters, all ASCII and none a space.")
        self._token = self._configured_token or secrets.token_urlsafe(24)
        self._routes = PageRoutes(services)
        self._files = {file.relative_to(_PAGE).as_posix(): file for file in _PAGE.rglob("*") if file.suffix in _TYPES}

    async def serve(self, port: int, show: Callable[[Reply], None]) -> None:
        """Serve until cancelled. `show` is given the link once the port is open."""
        # A bad database address fails here, before a link is printed.
        _ = self._services.get(BoardService).store
        runner = web.AppRunner(self._app(), access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                cause = os.strerror(error.errno or 0)
                raise UserError("Cannot use port {port}: {cause}. Try --port.", port=str(port), cause=cause) from None
            show(self._link_reply(f"http://127.0.0.1:{runner.addresses[0][1]}/"))
            with contextlib.suppress(asyncio.CancelledError):  # Ctrl-C is the normal way to stop
                await self._routes.watch()
        finally:
            await runner.cleanup()

    def _link_reply(self, url: str) -> Reply:
        """Build the reply with the link.

        No browser is opened, because other processes could read the token from its command line.
        """
        if self._configured_token:
            return Reply(Phrase("Open {url} and enter TALARIA_DASHBOARD_TOKEN.", url=code(url)), {"url": url})
        link = f"{url}#token={self._token}"
        return Reply(
            Phrase("Open {url}\nThe link works until you stop this with Ctrl-C.", url=code(link)), {"url": link}
        )

    def _app(self) -> web.Application:
        app = web.Application(middlewares=[auth_middleware(self._token), self._handle_user_errors])
        app.on_response_prepare.append(add_security_headers)
        app.router.add_get("/{file:(?!api/)[a-z./-]*}", self._file, name="page")
        app.router.add_get("/api/me", self._me)
        self._routes.add_to(app)
        return app

    @web.middleware
    async def _handle_user_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except UserError as error:
            return web.Response(status=422, text=self._services.secrets.mask(str(error)))

    async def _me(self, request: web.Request) -> web.Response:
        caller = request[CALLER]
        return web.json_response({"id": caller.id, "name": caller.name, "admin": caller.is_admin, "chat": False})

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if not (file := self._files.get(request.match_info["file"] or "index.html")):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers={"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})
