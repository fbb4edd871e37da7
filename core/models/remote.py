"""Makes one attempt at a model call: repairs the history, meters the cost and drops what the server rejects."""

import asyncio
import json
import logging
from dataclasses import replace
from importlib import import_module

from core.models import chatgpt_oauth
from core.models.answer_builder import AnswerBuilder
from core.models.credentials import CODEX
from core.models.history_repair import repair_history
from core.models.image_refusals import ImageSelection, ImageVerdicts
from core.models.images import has_images, insert_images, limit_images
from core.models.messages import Assistant, Message
from core.models.meter import UsageMeter
from core.models.model import DeltaListener, ModelChoice, ModelRequest, UsageDelta, ignore_delta
from core.models.provider_errors import ProviderError
from core.models.providers import Endpoint
from core.models.wire import Json, WireFormat
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

# Statuses after which an adjusted request may succeed. For an unsupported image, OpenRouter sends 404 and llama.cpp
# 500.
_ADJUSTABLE_STATUSES = (200, 400, 401, 403, 404, 413, 422, 500)
_MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STALE_REASONING = r"signature|encrypted.content.*(verified|decrypted)|invalid_encrypted_content|thinking.*modified"


class RemoteModel:
    """A model behind a provider's HTTP API."""

    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self.choice = ModelChoice(endpoint.model, endpoint.provider, endpoint.effort)
        self._services, self._endpoint = services, endpoint
        self._wire: WireFormat = import_module(f"core.models.wires.{endpoint.api_mode}").WIRE
        self._meter = UsageMeter(services, profile, endpoint)
        self._auth = chatgpt_oauth.ChatGptAuth(services, profile) if endpoint.provider == CODEX else None
        self._image_verdicts = ImageVerdicts()
        self._rejected_fields: set[str] = set()
        self._rejected_reasoning: set[int] = set()

    @property
    def context_length(self) -> int:
        return self._meter.pricing.context_length

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        max_tokens = request.max_tokens or self._endpoint.max_tokens or None
        request = replace(request, messages=repair_history(limit_images(request.messages)), max_tokens=max_tokens)
        builder, images = AnswerBuilder(listener), ImageSelection(self._image_verdicts, request.messages)
        reservation = await self._meter.reserve(request)
        try:
            await self._send_with_adjustments(request, builder, images)
        except ProviderError as error:
            raise error.to_model_error(self._endpoint.label) from None
        finally:
            usage = self._meter.charge(reservation, request, builder)
            listener(UsageDelta(usage))
        if notice := images.record_success(self._endpoint.label):
            listener(notice)
        await asyncio.sleep(0)  # let the charge be queued, so that it commits with the caller's next write
        return replace(builder.finish(self._endpoint, request), usage=usage)

    async def _send_with_adjustments(
        self, request: ModelRequest, builder: AnswerBuilder, images: ImageSelection
    ) -> None:
        """Send the request. If the server rejects an optional part of it, drop that part and send it again."""
        from core.models.http_stream import HttpStream  # loads httpx and aiohttp

        token = await self._auth.get_access_token() if self._auth else ""
        refreshed = False
        while True:
            if self._rejected_reasoning:
                request = replace(
                    request, messages=[self._strip_rejected_reasoning(message) for message in request.messages]
                )
            with_images = has_images(request.messages)
            selected = replace(request, messages=images.apply(request.messages)) if with_images else request
            body, content = self._encode(selected)
            if with_images:
                content = await asyncio.to_thread(insert_images, content)
            server_enforces_limit = any(name in body for name in _MAX_TOKENS_FIELDS)
            token_limit = None if server_enforces_limit else request.max_tokens
            try:
                stream = HttpStream(self._endpoint, self._wire, builder, token_limit)
                headers = chatgpt_oauth.auth_headers(token) if token else {}
                return await stream.run(self._services.http, content, headers)
            except ProviderError as error:
                if builder.output_bytes or error.status not in _ADJUSTABLE_STATUSES:
                    raise
                if self._auth and error.status == 401 and not refreshed:
                    token, refreshed = await self._auth.get_access_token(rejected=token), True
                elif not (images.try_without_some(error) or self._drop_rejected_part(error, request, body)):
                    raise
                log.warning("Retrying %s without what it rejected: %.300s", self._endpoint.label, error.message)

    def _drop_rejected_part(self, error: ProviderError, request: ModelRequest, body: Json) -> bool:
        """Remember to omit the field or the reasoning that the error names. Returns False if it names neither."""
        for name, pattern in self._wire.optional_fields.items():
            if name in body and error.matches(pattern):
                self._rejected_fields.add(name)
                return True
        # A reasoning signature covers everything before it, so a summary or a new tool invalidates it.
        signed = {hash(message.raw) for message in request.messages if isinstance(message, Assistant) and message.raw}
        if signed and error.matches(_STALE_REASONING):
            self._rejected_reasoning |= signed
            return True
        return False

    def _strip_rejected_reasoning(self, message: Message) -> Message:
        if isinstance(message, Assistant) and hash(message.raw) in self._rejected_reasoning:
            return replace(message, raw="")
        return message

    def _encode(self, request: ModelRequest) -> tuple[Json, bytes]:
        extra = self._endpoint.extra_body
        # `extra` appears twice so that its keys come before the history and its values take precedence.
        merged = {**extra, **self._wire.body(self._endpoint, request), **extra}
        body = {name: value for name, value in merged.items() if name not in self._rejected_fields}
        return body, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
