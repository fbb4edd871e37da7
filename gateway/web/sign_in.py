"""The routes that sign a browser in with a link, and out again."""

from functools import partial

from aiohttp import web
from pydantic import BaseModel

from core.base.validation import parse_arguments
from core.platforms.types import Caller
from core.services import Services
from core.sessions import web_sign_ins
from core.sessions.admins import refresh_settings
from core.storage.sqlite import Tx
from gateway.web.auth import PUBLIC, token_of

_DEAD_LINK = "That link has been used, or has expired. Ask for a new one."


class _Link(BaseModel):
    code: str


class LinkSignIns:
    """The `SignIns` of the gateway's page.

    Opening a link only shows whose it is. Using it takes a press of a button, so a chat client's preview cannot.
    """

    realm = "gateway"
    refusal = "You are not signed in."

    def __init__(self, services: Services) -> None:
        self._services = services

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/sign-in/check", self._check, name=f"{PUBLIC}check"),
            web.post("/api/sign-in", self._sign_in, name=f"{PUBLIC}redeem"),
            web.post("/api/sign-out", self._sign_out),
        ]

    async def find_caller(self, token: str) -> Caller | None:
        refresh_settings(self._services)
        settings = self._services.profile.settings

        def read(tx: Tx) -> tuple[Caller | None, bool]:
            caller = web_sign_ins.find_caller(tx, settings, "browser", token)
            return caller, caller is None and web_sign_ins.exists(tx, "browser", token)

        caller, has_ended = await self._services.db.read(read)
        if has_ended:  # so that it does not work again if the person is admitted again
            await self._services.db.write(partial(web_sign_ins.delete, secret=token))
        return caller

    async def _check(self, request: web.Request) -> web.Response:
        _, caller = await self._read_link(request)
        return web.json_response({"id": caller.id, "name": caller.name})

    async def _sign_in(self, request: web.Request) -> web.Response:
        code, _ = await self._read_link(request)  # first, so that a stranger's request never causes a write
        settings = self._services.profile.settings
        if not (token := await self._services.db.write(lambda tx: web_sign_ins.redeem(tx, settings, code))):
            raise web.HTTPGone(text=_DEAD_LINK)
        return web.json_response({"token": token})

    async def _sign_out(self, request: web.Request) -> web.Response:
        await self._services.db.write(partial(web_sign_ins.delete, secret=token_of(request)))
        return web.json_response({})

    async def _read_link(self, request: web.Request) -> tuple[str, Caller]:
        code = parse_arguments(_Link, await request.read()).code
        refresh_settings(self._services)
        settings = self._services.profile.settings
        if not (
            caller := await self._services.db.read(lambda tx: web_sign_ins.find_caller(tx, settings, "link", code))
        ):
            raise web.HTTPGone(text=_DEAD_LINK)
        return code, caller
