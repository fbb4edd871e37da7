"""The dashboard's HTTP server: the page's files, its views, and the commands that it may call."""

import asyncio
import contextlib
import json
import os
import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from core.base.errors import ConfigError, UserError
from core.base.home import get_env_variable
from core.base.text import Phrase, code
from core.commands.command import CommandContext, Reply, Surface
from core.commands.registry import Commands
from core.kanban.service import BoardService
from core.platforms.types import OPERATOR
from core.services import Services
from gateway.api.dashboard import charts, views
from gateway.api.dashboard.auth import add_security_headers, auth_middleware
from gateway.api.json_commands import JsonCommand, reply_json

COMMANDS = (
    "status",
    *(f"kanban {name}" for name in ("create", "swarm", "comment", "reassign", "log")),
    *(f"kanban {move.command}" for move in views.MOVES),
)
VIEWS = (views.columns, views.card, views.dispatchers, charts.spending, charts.turns)
MAX_POLL_SECONDS = 30  # the page refreshes at least this often, even with no change
_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Dashboard:
    """Serves the dashboard on loopback. Whoever has the token acts as the operator."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._ctx = CommandContext(services, replace(OPERATOR, name="operator"))
        self._configured_token = get_env_variable(services.profile.env, "DASHBOARD_TOKEN")
        if self._configured_token and not re.fullmatch(r"[!-~]{16,}", self._configured_token):
            raise ConfigError("TALARIA_DASHBOARD_TOKEN needs at least 16 characters, all ASCII and none a space.")
        self._token = self._configured_token or secrets.token_urlsafe(24)
        commands = [each for each in services.get(Commands).all(Surface.CLI) if each.path in COMMANDS]
        self._commands = {each.path: JsonCommand(each, hidden=("rm",)) for each in (*commands, *VIEWS)}
        self._files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}
        self._version, self._changed = 0, asyncio.Event()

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
                await self._services.get(BoardService).repeat(self._announce_change)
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
        app.router.add_get("/{file:[a-z.]*}", self._file, name="page")
        app.router.add_get("/api/changes", self._changes)
        app.router.add_get(r"/api/files/{board}/{card}/{number:\d{1,18}}", self._attachment)
        app.router.add_post("/api/{command:.+}", self._call)
        return app

    @web.middleware
    async def _handle_user_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except UserError as error:
            return web.Response(status=422, text=self._services.secrets.mask(str(error)))

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if not (file := self._files.get(request.match_info["file"] or "index.html")):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers={"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})

    async def _call(self, request: web.Request) -> web.Response:
        if not (command := self._commands.get(request.match_info["command"].replace("/", " "))):
            raise web.HTTPNotFound(text="The page has no such command.")
        reply = await command.call(self._ctx, await request.read() or b"{}")
        return web.json_response(text=self._services.secrets.mask(json.dumps(reply_json(reply), ensure_ascii=False)))

    async def _attachment(self, request: web.Request) -> web.Response:
        """Send an attachment as a download, whatever its type, so that the browser never renders it."""
        board, card, number = (request.match_info[name] for name in ("board", "card", "number"))
        content = await views.attachment(self._services, board, card, int(number))
        headers = {"Content-Disposition": "attachment"}
        return web.Response(body=content, content_type="application/octet-stream", headers=headers)

    async def _changes(self, request: web.Request) -> web.Response:
        """Long-poll: respond once the boards may differ from the version in `seen`."""
        if request.query.get("seen") == str(self._version):
            await self._changed.wait()
        return web.json_response(self._version)

    async def _announce_change(self) -> float:
        self._version += 1
        self._changed.set()
        self._changed.clear()
        return MAX_POLL_SECONDS
