"""The page's HTTP server, as the gateway and `talaria dashboard` both run it."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.platforms.adapter import NotSent, Rejected
from core.services import Services
from core.storage.tasks import Tasks
from gateway.web.auth import CALLER, PUBLIC, SignIns, add_security_headers, origin_middleware, sign_in_middleware
from gateway.web.routes import PageRoutes, allowed_commands

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class PortError(Exception):
    """The port cannot be opened. The text is the system's reason."""


class PageServer:
    """Serves the page's files and the operator's views, and the chat if `chat_routes` are given."""

    def __init__(
        self, services: Services, sign_ins: SignIns, chat_routes: Sequence[web.RouteDef] = (), public_url: str = ""
    ) -> None:
        self._services, self._has_chat = services, bool(chat_routes)
        self._files = {file.relative_to(_PAGE).as_posix(): file for file in _PAGE.rglob("*") if file.suffix in _TYPES}
        self._routes = PageRoutes(services)
        middlewares = [origin_middleware(public_url), self._report_errors, sign_in_middleware(sign_ins)]
        self._app = web.Application(middlewares=middlewares)
        self._app.on_response_prepare.append(add_security_headers)
        self._app.router.add_get("/{file:(?!api/)[a-z./-]*}", self._file, name=f"{PUBLIC}files")
        self._app.add_routes([web.get("/api/me", self._me), *chat_routes])
        self._routes.add_to(self._app)

    @contextlib.asynccontextmanager
    async def listen(self, host: str, port: int) -> AsyncIterator[int]:
        """Serve for as long as the context lasts. It gives the port that was opened."""
        runner = web.AppRunner(self._app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await runner.setup()
        tasks = Tasks()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                is_system_error = error.errno and error.errno > 0  # a failed name lookup has a negative number
                raise PortError(os.strerror(error.errno or 0) if is_system_error else error.strerror) from None
            tasks.start(self._routes.watch())
            yield runner.addresses[0][1]
        finally:
            await tasks.cancel()
            await runner.cleanup()

    @web.middleware
    async def _report_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Answer 422 with the cause, or 503 if the chat should try again by itself."""
        try:
            return await handler(request)
        except (UserError, NotSent, Rejected) as error:
            is_passing = isinstance(error, NotSent) or (is_host_fault(error) and request.path.startswith("/api/chat/"))
            status = 503 if is_passing else 422
            return web.Response(status=status, text=self._services.secrets.mask(str(error)))

    async def _me(self, request: web.Request) -> web.Response:
        caller = request[CALLER]
        me = {"id": caller.id, "name": caller.name, "admin": caller.is_admin, "chat": self._has_chat}
        allowed = allowed_commands(self._services, caller)
        return web.json_response(me | {"commands": None if allowed is None else sorted(allowed)})

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if not (file := self._files.get(request.match_info["file"] or "index.html")):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers={"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})
