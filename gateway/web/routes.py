"""The routes that the page's views call: commands, files, and the wait for a change."""

import asyncio
import json
from functools import cached_property

from aiohttp import web

from core.base.errors import UserError, admin_required_error
from core.builtin.commands.kanban.context import signed_in_at
from core.commands.command import CommandContext, Surface
from core.commands.registry import Commands
from core.kanban.service import BoardService
from core.platforms.types import Caller
from core.services import Services
from core.sessions import authorization
from core.storage.tasks import wait_for_event
from gateway.api.json_commands import JsonCommand
from gateway.web.auth import CALLER
from gateway.web.views import buttons, card, columns, health, spending
from gateway.web.views.moves import MOVES
from gateway.web.views.wording import for_page

LISTS = ("status", "waiting", "cron list", "cron status", "people list", "room list", "webhook list", "kanban log")
ACTIONS = (
    *(f"kanban {name}" for name in ("create", "swarm", "comment", "answer", "reassign")),
    *(f"kanban {move.command}" for move in MOVES),
    *(f"cron {name}" for name in ("create", "edit", "pause", "resume", "run", "remove")),
    *("answer", "deny", "resend", "pairing approve", "pairing deny", "pairing revoke"),
    *("people set", "people unset", "room set", "room unset", "webhook replay"),
)
VIEWS = (columns.columns, card.card, spending.spending, health.dispatchers, health.turns, buttons.press)
# Outside a chat, commands trust these as they would the terminal's user: they delete for good, or name local files.
HIDDEN_PARAMETERS = ("rm", "workdir", "script")
MAX_WAIT_SECONDS = 30
# For `user_allowed_commands`: the chat command that stands for each one that chats lack.
_ALLOWED_AS = {"spending": "insights", "waiting": "answer", "press": "answer"}


def allowed_commands(services: Services, caller: Caller) -> set[str] | None:
    """Return the only commands that the caller may use on the page, as in private, or None if their role decides."""
    at = signed_in_at(caller)
    return None if at is None else authorization.allowed_commands(services.profile.settings, caller, at)


class PageRoutes:
    """Runs the page's commands as whoever is signed in. Each command checks that caller's role and rights."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._version, self._changed = 0, asyncio.Event()
        self._has_watcher = asyncio.Event()

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/api/changes", self._changes)
        app.router.add_get(r"/api/files/{board}/{card}/{number:\d{1,18}}", self._attachment)
        app.router.add_post("/api/{command:.+}", self._call)

    async def watch(self) -> None:
        """Follow the boards until cancelled, from when a page first asks for their changes."""
        await self._has_watcher.wait()
        await self._services.get(BoardService).repeat(self._announce_change)

    @cached_property
    def commands(self) -> dict[str, JsonCommand]:
        """The commands that the page may call, by path."""
        commands = [each for each in self._services.get(Commands).all(Surface.CLI) if each.path in (*LISTS, *ACTIONS)]
        return {each.path: JsonCommand(each, hidden=HIDDEN_PARAMETERS) for each in (*commands, *VIEWS)}

    def _context(self, request: web.Request, path: str) -> CommandContext:
        """Return the context in which to run a command, unless the settings keep that command from the caller."""
        allowed, name = allowed_commands(self._services, request[CALLER]), path.split()[0]
        if allowed is not None and _ALLOWED_AS.get(name, name) not in allowed:
            raise admin_required_error()
        return CommandContext(self._services, request[CALLER])

    async def _call(self, request: web.Request) -> web.Response:
        if not (command := self.commands.get(request.match_info["command"].replace("/", " "))):
            raise web.HTTPNotFound(text="The page has no such command.")
        try:
            reply = await command.call(self._context(request, command.command.path), await request.read() or b"{}")
        except UserError as error:
            error.args = (for_page(error.text),)  # its type still decides the status
            raise
        text = "" if command.command.path in LISTS else for_page(reply.text)
        body = {"result": reply.data, "text": text, "warnings": list(map(for_page, reply.warnings))}
        return web.json_response(text=self._services.secrets.mask(json.dumps(body, ensure_ascii=False)))

    async def _attachment(self, request: web.Request) -> web.Response:
        """Send an attachment as a download, whatever its type, so that the browser never renders it."""
        board, card_id, number = (request.match_info[name] for name in ("board", "card", "number"))
        content = await card.attachment(self._context(request, "kanban"), board, card_id, int(number))
        headers = {"Content-Disposition": "attachment"}
        return web.Response(body=content, content_type="application/octet-stream", headers=headers)

    async def _changes(self, request: web.Request) -> web.Response:
        """Long-poll: respond after `wait` seconds, or as soon as the boards may differ from the version in `seen`."""
        seen, wait = request.query.get("seen"), request.query.get("wait", "")
        seconds = min(int(wait[:3]), MAX_WAIT_SECONDS) if wait.isdecimal() else MAX_WAIT_SECONDS
        if seen is None:
            await asyncio.sleep(seconds)
        else:
            self._has_watcher.set()
            if seen == str(self._version):
                await wait_for_event(self._changed, seconds)
        return web.json_response(self._version)

    async def _announce_change(self) -> float:
        self._version += 1
        self._changed.set()
        self._changed = asyncio.Event()
        return MAX_WAIT_SECONDS
