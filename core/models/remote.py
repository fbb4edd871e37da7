"""One try at one model: mended, metered, and cut down to what its server takes."""

import asyncio
import json
import logging
from dataclasses import replace
from importlib import import_module

from core.models import chatgpt
from core.models.budgets import Meter
from core.models.credentials import CODEX
from core.models.draft import Draft
from core.models.failures import Complaint
from core.models.history import mended
from core.models.messages import Assistant, Message
from core.models.model import Charged, Choice, Listener, Request, unheard
from core.models.providers import Endpoint
from core.models.wire import Json, Wire
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

UNSEEN_IMAGE = "[An image was here, which this model could not take.]"
_NEGOTIABLE = (200, 400, 401, 403, 404, 422, 500)  # for an image, OpenRouter sends 404 and llama.cpp 500
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STALE_REASONING = r"signature|encrypted.content.*(verified|decrypted)|invalid_encrypted_content|thinking.*modified"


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
        from core.models.exchange import Exchange  # commands that only name a model start faster without HTTP

        token, renewed = await self._sign_in.token() if self._sign_in else "", False
        while True:
            if self._refused_reasoning:
                request = replace(request, messages=[self._unsigned(message) for message in request.messages])
            has_images = any(not isinstance(message, Assistant) and message.images for message in request.messages)
            body, content = await asyncio.to_thread(self._encode, request) if has_images else self._encode(request)
            room = request.max_tokens if request.max_tokens and not any(cap in body for cap in _CAPS) else None
            try:
                exchange = Exchange(self._endpoint, self._wire, draft, room)
                return await exchange.run(self._services.http, content, chatgpt.headers(token) if token else {})
            except Complaint as complaint:
                if draft.written or complaint.status not in _NEGOTIABLE:
                    raise
                if self._sign_in and complaint.status == 401 and not renewed:
                    token, renewed = await self._sign_in.token(refused=token), True
                elif has_images and complaint.says(r"image|\bvision|multi.?modal"):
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


def _unseen(message: Message) -> Message:
    if isinstance(message, Assistant) or not message.images:
        return message
    return replace(message, text=f"{message.text}\n{UNSEEN_IMAGE}", images=())
