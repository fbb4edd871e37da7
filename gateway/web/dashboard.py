"""`talaria dashboard`: the page without its chat, served by a process of its own."""

import asyncio
import contextlib
import hmac
import re
import secrets
from collections.abc import Callable
from dataclasses import replace

from core.base.errors import ConfigError, UserError
from core.base.home import get_env_variable
from core.base.text import Phrase, code
from core.commands.command import Reply
from core.kanban.service import BoardService
from core.platforms.types import OPERATOR, Caller
from core.services import Services
from gateway.web.server import PageServer, PortError


class Dashboard:
    """Serves the page on loopback. Whoever has the token acts as the operator."""

    realm = "dashboard"
    refusal = "That is not the token."

    def __init__(self, services: Services) -> None:
        self._services = services
        self._configured_token = get_env_variable(services.profile.env, "DASHBOARD_TOKEN")
        if self._configured_token and not re.fullmatch(r"[!-~]{16,}", self._configured_token):
            raise ConfigError("TALARIA_DASHBOARD_TOKEN needs at least 16 characters, all ASCII and none a space.")
        self._token = self._configured_token or secrets.token_urlsafe(24)

    async def find_caller(self, token: str) -> Caller | None:
        is_ours = hmac.compare_digest(token.encode(errors="replace"), self._token.encode())
        return replace(OPERATOR, name="operator") if is_ours else None

    async def serve(self, port: int, show: Callable[[Reply], None]) -> None:
        """Serve until cancelled. `show` is given the link once the port is open."""
        # A bad database address fails here, before a link is printed.
        _ = self._services.get(BoardService).store
        try:
            async with PageServer(self._services, self).listen("127.0.0.1", port) as open_port:
                show(self._link_reply(f"http://127.0.0.1:{open_port}/"))
                with contextlib.suppress(asyncio.CancelledError):  # Ctrl-C is the normal way to stop
                    await asyncio.Future()
        except PortError as error:
            raise UserError("Cannot use port {port}: {cause}. Try --port.", port=str(port), cause=str(error)) from None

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
