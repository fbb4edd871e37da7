"""The HTTP listener. It answers a request as soon as its event is on disk."""

import asyncio
import logging
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.base.secrets import is_secret_name
from core.base.text import Phrase, code, truncate_line
from core.services import Services
from core.sessions.admins import notify_admins, refresh_settings
from core.settings.webhooks import Route
from core.storage.sqlite import Tx
from core.webhooks import events, routes, signatures
from core.webhooks.events import EventState
from core.webhooks.forge_events import ForgeEvents
from core.webhooks.intake import BacklogFull, Intake
from core.webhooks.payloads import WebhookEvent, parse_json
from core.webhooks.routes import Routes

log = logging.getLogger(__name__)

READ_TIMEOUT_SECONDS = 10
MAX_BUFFERED_BODIES = 64  # of the largest size; a body is in memory before its signature can be checked
# An id that the signature covers comes first. `X-Request-ID` is last, because proxies make one up for each request.
_ID_HEADERS = (
    *("webhook-id", "svix-id", "x-github-delivery", "x-gitea-delivery"),
    *("idempotency-key", "x-gitlab-event-uuid", "x-request-id"),
)
_TYPE_HEADERS = ("x-github-event", "x-gitea-event", "x-gitlab-event")
_TYPE_FIELDS = ("event_type", "type", "object_kind")
_UNSTORED_HEADER = re.compile("signature|cookie|auth")


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, cause: object) -> None:
        super().__init__(cause)
        self.status = status


class Listener:
    """Serves `POST /webhooks/NAME` and `GET /health`."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._buffered_bytes = 0

    async def serve(self) -> None:
        settings = self._services.profile.settings.webhook
        app = web.Application()
        app.add_routes([web.post("/webhooks/{name}", self._handle), web.get("/health", self._health)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
        await runner.setup()
        try:
            await web.TCPSite(runner, settings.host or "127.0.0.1", settings.port).start()
            await asyncio.Future()
        except OSError as error:
            address, cause = f"{settings.host}:{settings.port}", error.strerror or str(error)
            log.error("Cannot listen for webhooks on %s: %s", address, cause)
            notice = Phrase("Cannot listen for webhooks on {address}: {cause}", address=code(address), cause=cause)
            await notify_admins(self._services, notice)
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "platform": "webhook"})

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            return await self._receive(request)
        except _Refusal as refusal:
            status, cause = refusal.status, str(refusal)
        except BacklogFull as error:
            status, cause = HTTPStatus.TOO_MANY_REQUESTS, str(error)
        except Exception as error:
            is_expected = is_host_fault(error) or isinstance(error, UserError)
            log.error("A webhook could not be stored: %s", error, exc_info=not is_expected)
            status, cause = HTTPStatus.SERVICE_UNAVAILABLE, "The event could not be stored. Send it again later."
        is_temporary = status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
        return web.json_response({"error": cause}, status=status, headers={"Retry-After": "60"} if is_temporary else {})

    async def _receive(self, request: web.Request) -> web.Response:
        refresh_settings(self._services)
        name, headers = request.match_info["name"], {key.lower(): value for key, value in request.headers.items()}
        route, secret = self._find_route(name)
        if secret == routes.NO_AUTH:
            if "origin" in headers:  # any web page can make a browser post to loopback
                raise _Refusal(HTTPStatus.FORBIDDEN, "A route with no signature takes no requests from a browser.")
        elif not signatures.find_header(headers):
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "The request has no signature.")
        body = await self._read_body(request)
        if secret != routes.NO_AUTH and not signatures.is_authentic(headers, body, secret):
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "The signature is wrong, or its timestamp is too old.")
        event = _parse_event(headers, body, is_form=request.content_type == "application/x-www-form-urlencoded")
        sender_id = next(filter(None, map(headers.get, _ID_HEADERS)), "")

        def store(tx: Tx) -> tuple[str, int]:
            accepted = self._services.get(Intake).accept(tx, name, route, event, sender_id)
            if accepted.is_duplicate:
                return "duplicate", accepted.id
            stored = events.get(tx, accepted.id)
            return "ignored" if stored and stored.state == EventState.IGNORED else "accepted", accepted.id

        status, event_id = await self._services.db.write(store)
        if route.repo:
            self._services.get(ForgeEvents).notice(route.repo)
        answer = {"status": status, "route": name, "event": event.type, "id": event_id}
        return web.json_response(answer, status=HTTPStatus.ACCEPTED if status == "accepted" else HTTPStatus.OK)

    def _find_route(self, name: str) -> tuple[Route, str]:
        """Return a route that takes requests, and its secret."""
        route = self._services.get(Routes).get(name)
        if route is None or route.watch:
            raise _Refusal(HTTPStatus.NOT_FOUND, "There is no such route.")
        if not route.enabled:
            raise _Refusal(HTTPStatus.FORBIDDEN, "The route is turned off.")
        try:
            return route, routes.secret_of(self._services.profile.settings.webhook, route)
        except UserError as error:
            raise _Refusal(HTTPStatus.FORBIDDEN, error) from None

    async def _read_body(self, request: web.Request) -> bytes:
        limit = self._services.profile.settings.webhook.max_body_bytes
        too_large = _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body is over {limit} bytes.")
        if (request.content_length or 0) > limit:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._buffered_bytes += len(chunk)
                    if len(body) > limit:
                        raise too_large
                    if self._buffered_bytes > MAX_BUFFERED_BODIES * limit:
                        raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many requests are being read.")
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise _Refusal(HTTPStatus.REQUEST_TIMEOUT, "The body did not arrive whole.") from None
        finally:
            self._buffered_bytes -= len(body)
        return bytes(body)


def _parse_event(headers: Mapping[str, str], body: bytes, *, is_form: bool) -> WebhookEvent:
    try:
        payload = _parse_form(body) if is_form and body.lstrip()[:1] not in (b"{", b"[") else parse_json(body)
    except UserError as error:
        raise _Refusal(HTTPStatus.BAD_REQUEST, error) from None
    stored = {
        name: value.encode(errors="replace").decode()
        for name, value in headers.items()
        if not (is_secret_name(name) or _UNSTORED_HEADER.search(name))
    }
    fields = payload if isinstance(payload, dict) else {}
    types = (*map(stored.get, _TYPE_HEADERS), *map(fields.get, _TYPE_FIELDS))
    event_type = next((each for each in types if each and isinstance(each, str)), "unknown")
    return WebhookEvent(truncate_line(event_type), payload, stored)


def _parse_form(body: bytes) -> Any:
    """Return a form's fields. GitHub and Gitea put their JSON in the one field `payload`."""
    fields = dict(parse_qsl(body.decode(errors="replace")))
    return parse_json(fields["payload"]) if fields.keys() == {"payload"} else fields
