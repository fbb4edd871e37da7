"""One try at one model: mended, metered, and cut down to what its server takes."""

import asyncio
import json
import logging
from dataclasses import replace
from importlib import import_module

from core.models import chatgpt_oauth
from core.models.answer_builder import AnswerBuilder
from core.models.budgets import UsageMeter
from core.models.credentials import CODEX
from core.models.history_repair import repair_history
from core.models.messages import Assistant, Message
from core.models.model import DeltaListener, ModelChoice, ModelRequest, UsageDelta, ignore_delta
from core.models.provider_errors import ProviderError
from core.models.providers import Endpoint
from core.models.wire import Json, WireFormat
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

IMAGE_PLACEHOLDER = "[An image was here, which this model could not take.]"
_ADJUSTABLE_STATUSES = (200, 400, 401, 403, 404, 422, 500)  # for an image, OpenRouter sends 404 and llama.cpp 500
_MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STALE_REASONING = r"signature|encrypted.content.*(verified|decrypted)|invalid_encrypted_content|thinking.*modified"


class RemoteModel:
    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self.choice = ModelChoice(endpoint.model, endpoint.provider, endpoint.effort)
        self._services, self._endpoint = services, endpoint
        self._wire: WireFormat = import_module(f"core.models.wires.{endpoint.api_mode}").WIRE
        self._meter = UsageMeter(services, profile, endpoint)
        self._auth = chatgpt_oauth.ChatGptAuth(services, profile) if endpoint.provider == CODEX else None
        self._rejected_fields: set[str] = set()
        self._rejected_reasoning: set[int] = set()

    @property
    def context_length(self) -> int:
        return self._meter.pricing.context_length

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        cap = request.max_tokens or self._endpoint.max_tokens or None
        request, draft = (
            replace(request, messages=repair_history(request.messages), max_tokens=cap),
            AnswerBuilder(listener),
        )
        entry = await self._meter.reserve(request)
        try:
            await self._send_with_adjustments(request, draft)
        except ProviderError as complaint:
            raise complaint.to_model_error(self._endpoint.label) from None
        finally:
            usage = self._meter.charge(entry, request, draft)
            listener(UsageDelta(usage))
        await asyncio.sleep(0)  # the charge is now queued, and is committed with whatever the caller writes next
        return replace(draft.finish(self._endpoint, request), usage=usage)

    async def _send_with_adjustments(self, request: ModelRequest, draft: AnswerBuilder) -> None:
        """Leave out, one by one, the things that this server turns out to refuse and that an answer can do without."""
        from core.models.http_stream import HttpStream  # commands that only name a model start faster without HTTP

        token, renewed = await self._auth.get_access_token() if self._auth else "", False
        while True:
            if self._rejected_reasoning:
                request = replace(
                    request, messages=[self._strip_rejected_reasoning(message) for message in request.messages]
                )
            has_images = any(not isinstance(message, Assistant) and message.images for message in request.messages)
            body, content = await asyncio.to_thread(self._encode, request) if has_images else self._encode(request)
            room = (
                request.max_tokens
                if request.max_tokens and not any(cap in body for cap in _MAX_TOKENS_FIELDS)
                else None
            )
            try:
                exchange = HttpStream(self._endpoint, self._wire, draft, room)
                return await exchange.run(
                    self._services.http, content, chatgpt_oauth.auth_headers(token) if token else {}
                )
            except ProviderError as complaint:
                if draft.output_bytes or complaint.status not in _ADJUSTABLE_STATUSES:
                    raise
                if self._auth and complaint.status == 401 and not renewed:
                    token, renewed = await self._auth.get_access_token(rejected=token), True
                elif has_images and complaint.matches(r"image|\bvision|multi.?modal"):
                    request = replace(request, messages=[_strip_images(message) for message in request.messages])
                elif not self._drop_rejected_part(complaint, request, body):
                    raise
                log.warning("Asking %s again without what it refused: %.300s", self._endpoint.label, complaint.message)

    def _drop_rejected_part(self, complaint: ProviderError, request: ModelRequest, body: Json) -> bool:
        for name, pattern in self._wire.optional_fields.items():
            if name in body and complaint.matches(pattern):
                self._rejected_fields.add(name)
                return True
        # Signed reasoning is bound to all that came before it, which a summary or a new tool changes.
        signed = {hash(message.raw) for message in request.messages if isinstance(message, Assistant) and message.raw}
        if signed and complaint.matches(_STALE_REASONING):
            self._rejected_reasoning |= signed
            return True
        return False

    def _strip_rejected_reasoning(self, message: Message) -> Message:
        if isinstance(message, Assistant) and hash(message.raw) in self._rejected_reasoning:
            return replace(message, raw="")
        return message

    def _encode(self, request: ModelRequest) -> tuple[Json, bytes]:
        extra = self._endpoint.extra_body
        whole = {**extra, **self._wire.body(self._endpoint, request), **extra}  # they win, and come before the history
        body = {name: value for name, value in whole.items() if name not in self._rejected_fields}
        return body, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _strip_images(message: Message) -> Message:
    if isinstance(message, Assistant) or not message.images:
        return message
    return replace(message, text=f"{message.text}\n{IMAGE_PLACEHOLDER}", images=())
