"""One try at one model over HTTP."""

import asyncio
import json
import logging
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import aiohttp
import httpx

from core.models import chatgpt
from core.models.budgets import Meter
from core.models.credentials import CODEX
from core.models.draft import Draft
from core.models.failures import Complaint
from core.models.history import mended
from core.models.messages import Assistant, Message
from core.models.model import Charged, Choice, Listener, Request, Transient, unheard
from core.models.providers import Endpoint
from core.models.sse import Events
from core.models.tokens import BYTES_PER_TOKEN
from core.models.wire import Json, Wire
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

LONGEST_STREAM = 200_000_000  # bytes; several times the longest answer that any model can write
LONGEST_ERROR = 1_000_000
LINGER_SECONDS = 0.05  # reading on to the end of a finished stream lets its connection be used again
UNSEEN_IMAGE = "[An image was here, which this model could not take.]"
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STALE_REASONING = r"signature|encrypted.content.*(verified|decrypted)|invalid_encrypted_content|thinking.*modified"
_TIMEOUT = httpx.Timeout(None, connect=10)  # comments would reset a read timeout, so the stall timer is our own


class Remote:
    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self.choice = Choice(endpoint.model, endpoint.provider, endpoint.effort)
        self._services, self._endpoint = services, endpoint
        self._wire: Wire = import_module(f"core.models.wires.{endpoint.api_mode}").WIRE
        self._meter = Meter(services, profile, endpoint)
        self._sign_in = chatgpt.SignIn(services, profile) if endpoint.provider == CODEX else None
        self._refused_fields: set[str] = set()
        self._refused_reasoning: set[int] = set()

    @property
    def context_length(self) -> int:
        return self._meter.tariff.context_length

    async def answer(self, request: Request, listener: Listener = unheard) -> Assistant:
        cap = request.max_tokens or self._endpoint.max_tokens or None
        request, draft = replace(request, messages=mended(request.messages), max_tokens=cap), Draft(listener)
        entry = await self._meter.open(request)
        try:
            await self._negotiate(request, draft)
        except Complaint as complaint:
            raise complaint.explained(self._endpoint.label) from None
        finally:
            usage = self._meter.close(entry, request, draft)
            listener(Charged(usage))
        await asyncio.sleep(0)  # the charge is now queued, and is committed with whatever the caller writes next
        return replace(draft.finish(self._endpoint, request), usage=usage)

    async def _negotiate(self, request: Request, draft: Draft) -> None:
        """Leave out, one by one, the things that this server turns out to refuse and that an answer can do without."""
        token, renewed = await self._sign_in.token() if self._sign_in else "", False
        while True:
            if self._refused_reasoning:
                request = replace(request, messages=[self._unsigned(message) for message in request.messages])
            has_images = any(not isinstance(message, Assistant) and message.images for message in request.messages)
            body, content = await asyncio.to_thread(self._encode, request) if has_images else self._encode(request)
            room = request.max_tokens if request.max_tokens and not any(cap in body for cap in _CAPS) else None
            try:
                return await self._stream(content, chatgpt.headers(token) if token else {}, draft, room)
            except Complaint as complaint:
                if draft.written or complaint.status not in (200, 400, 401, 403, 404, 422, 500):
                    raise
                if self._sign_in and complaint.status == 401 and not renewed:
                    token, renewed = await self._sign_in.token(refused=token), True
                elif has_images and complaint.says("image|vision|multi.?modal"):
                    request = replace(request, messages=[_unseen(message) for message in request.messages])
                elif not self._concede(complaint, request, body):
                    raise
                log.warning("Asking %s again without what it refused: %.300s", self._endpoint.label, complaint.message)

    def _concede(self, complaint: Complaint, request: Request, body: Json) -> bool:
        for name, pattern in self._wire.optional.items():
            if name in body and complaint.says(pattern):
                self._refused_fields.add(name)
                return True
        # Signed reasoning is bound to all that came before it, which a summary or a new tool changes.
        signed = {hash(message.raw) for message in request.messages if isinstance(message, Assistant) and message.raw}
        if signed and complaint.says(_STALE_REASONING):
            self._refused_reasoning |= signed
            return True
        return False

    def _unsigned(self, message: Message) -> Message:
        if isinstance(message, Assistant) and hash(message.raw) in self._refused_reasoning:
            return replace(message, raw="")
        return message

    def _encode(self, request: Request) -> tuple[Json, bytes]:
        extra = self._endpoint.extra_body
        whole = {**extra, **self._wire.body(self._endpoint, request), **extra}  # they win, and come before the history
        body = {name: value for name, value in whole.items() if name not in self._refused_fields}
        return body, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

    async def _stream(self, content: bytes, headers: dict[str, str], draft: Draft, room: int | None) -> None:
        endpoint, response = self._endpoint, None
        headers = {"content-type": "application/json", **self._wire.headers(endpoint), **headers}
        try:
            async with (
                asyncio.timeout(endpoint.stall_seconds) as timer,
                self._services.http.stream(
                    "POST", self._wire.url(endpoint), content=content, headers=headers, timeout=_TIMEOUT
                ) as response,
            ):
                await self._read(response, draft, timer, room)
        except TimeoutError:
            if not draft.whole:
                seconds = f"{endpoint.stall_seconds:g}"
                raise Transient(
                    "{model} sent nothing for {seconds} s.", model=endpoint.label, seconds=seconds
                ) from None
        except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError) as error:
            if not draft.whole:
                cause = str(error) or type(error).__name__
                failure = Transient("The connection to {model} failed: {cause}", model=endpoint.label, cause=cause)
                was_idle = response is None and isinstance(error.__cause__, aiohttp.ServerDisconnectedError)
                failure.wait = 0 if was_idle else None  # a server may close a kept connection just as it is reused
                raise failure from error

    async def _read(self, response: httpx.Response, draft: Draft, timer: asyncio.Timeout, room: int | None) -> None:
        """`room` is the cap in tokens, if the server was not told of it."""
        events, read, clock = Events(), self._wire.reader(draft), asyncio.get_running_loop().time
        head, size, moved = bytearray(), 0, 0.0
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if not moved:
                head += chunk
            if size > LONGEST_STREAM or len(head) > LONGEST_ERROR:
                break
            if not (response.is_success and sum([self._take(data, read) for data in events.feed(chunk)])):
                continue
            if room and draft.size > room * BYTES_PER_TOKEN and not draft.whole:
                draft.whole = draft.cut_short = True
                return
            if draft.ended:
                timer.reschedule(clock() + LINGER_SECONDS)
            elif clock() > moved + self._endpoint.stall_seconds / 100:  # moving a timer costs more than a token
                timer.reschedule(clock() + self._endpoint.stall_seconds)
            else:
                continue
            moved = clock()
        if not response.is_success or head.lstrip().startswith(b"<"):
            raise Complaint.in_response(response.status_code, bytes(head), response.headers)
        if not draft.ended:  # a server may also answer with one JSON body in place of a stream
            for data in [bytes(head)] if head.lstrip().startswith(b"{") else events.close():
                self._take(data, read)

    def _take(self, data: bytes, read: Callable[[Json], None]) -> bool:
        """Whether the event shows progress."""
        try:
            event = {"type": "done"} if data == b"[DONE]" else json.loads(data.decode(errors="replace"))
            if event.get("error") or event.get("type") in ("error", "response.failed"):
                raise Complaint.in_body(200, event, {})
            read(event)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("Cannot read this from %s: %.300r", self._endpoint.label, data)
            raise Transient("{model} sent a stream that cannot be read.", model=self._endpoint.label) from error
        return event.get("type") not in ("ping", "keepalive")


def _unseen(message: Message) -> Message:
    if isinstance(message, Assistant) or not message.images:
        return message
    return replace(message, text=f"{message.text}\n{UNSEEN_IMAGE}", images=())
