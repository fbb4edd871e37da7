"""Makes one attempt at a model call: repairs the history, meters the cost and drops what the server rejects."""

import asyncio
import json
import logging
from dataclasses import replace
from importlib import import_module

from core.base.text import Phrase, code, lines
from core.models import cloud_auth, families, tokens
from core.models.answer_builder import AnswerBuilder
from core.models.auth import Auth
from core.models.chatgpt_oauth import ChatGptAuth
from core.models.credentials import CODEX
from core.models.errors import ModelError
from core.models.history_repair import repair_history
from core.models.image_refusals import ImageSelection, ImageVerdicts
from core.models.images import has_images, insert_images, limit_images
from core.models.listing import ModelServer, find_successor
from core.models.messages import Assistant, Message
from core.models.meter import UsageMeter
from core.models.model import DeltaListener, ModelChoice, ModelRequest, UsageDelta, ignore_delta
from core.models.provider_errors import ProviderError
from core.models.providers import PROVIDERS, Endpoint
from core.models.windows import ContextWindows
from core.models.wire import Json, WireFormat, has_field, without_fields
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

# Statuses after which an adjusted request may succeed. For an unsupported image, OpenRouter sends 404 and llama.cpp
# 500.
_ADJUSTABLE_STATUSES = (200, 400, 401, 402, 403, 404, 413, 422, 500)
_MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MIN_OUTPUT_TOKENS = 1000  # a balance that covers less is reported as spent
_SESSION_HEADERS = {CODEX: "session-id", "xai": "x-grok-conv-id"}  # these send a conversation to its prompt cache
_STALE_REASONING = r"signature|encrypted.content.*(verified|decrypted)|invalid_encrypted_content|thinking.*modified"


class RemoteModel:
    """A model behind a provider's HTTP API."""

    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self._services = services
        self._endpoint = replace(endpoint, effort=families.fit_effort(endpoint.model, endpoint.effort))
        self._windows = services.get(ContextWindows)
        self._wire: WireFormat = import_module(f"core.models.wires.{endpoint.api_mode}").WIRE
        self._meter = UsageMeter(services, profile, endpoint)
        self._auth = _create_auth(services, profile, endpoint)
        self._image_verdicts = ImageVerdicts()
        self._rejected_fields: set[str] = set()
        self._rejected_reasoning: set[int] = set()
        self._rejected_efforts: set[str] = set()

    @property
    def choice(self) -> ModelChoice:
        return ModelChoice(self._endpoint.model, self._endpoint.provider, self._endpoint.effort)

    @property
    def context_length(self) -> int:
        return self._windows.get(self._endpoint) or self._meter.pricing.context_length

    async def list_models(self) -> list[str]:
        """Return the names of the models that the provider serves now, or none if it does not say."""
        return list(await self._server().list_models())

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        max_tokens = request.max_tokens or self._endpoint.max_tokens or None
        request = replace(request, messages=repair_history(limit_images(request.messages)), max_tokens=max_tokens)
        builder, images = AnswerBuilder(listener), ImageSelection(self._image_verdicts, request.messages)
        await self._windows.check_prompt(self._endpoint, self._server(), request)
        reservation = await self._meter.reserve(request.payer, lambda: tokens.estimate_prompt(request))
        try:
            await self._send_with_adjustments(request, builder, images)
        except ProviderError as error:
            raise await self._explain(error) from None
        finally:
            usage = self._meter.charge(reservation, request.payer, builder, lambda: tokens.estimate_request(request))
            listener(UsageDelta(usage))
        if notice := images.record_success(self._endpoint.label):
            listener(notice)
        await asyncio.sleep(0)  # let the charge be queued, so that it commits with the caller's next write
        self._windows.check_usage(self._endpoint, request, usage)
        return replace(builder.finish(self._endpoint, request), usage=usage)

    async def _send_with_adjustments(
        self, request: ModelRequest, builder: AnswerBuilder, images: ImageSelection
    ) -> None:
        """Send the request. If the server rejects an optional part of it, drop that part and send it again."""
        from core.models.http_stream import HttpStream  # loads aiohttp

        url, refreshed = self._wire.url(self._endpoint), False
        rejected: dict[str, str] | None = None
        while True:
            if self._rejected_reasoning:
                request = replace(
                    request, messages=[self._strip_rejected_reasoning(message) for message in request.messages]
                )
            with_images = has_images(request.messages)
            selected = replace(request, messages=images.apply(request.messages)) if with_images else request
            effort = self._endpoint.effort  # another call may change it meanwhile
            body, content = self._encode(selected)
            if with_images:
                content = await asyncio.to_thread(insert_images, content)
            server_enforces_limit = any(name in body for name in _MAX_TOKENS_FIELDS)
            token_limit = None if server_enforces_limit else request.max_tokens
            headers = await self._auth.headers("POST", url, content, rejected) if self._auth else {}
            rejected = None
            if (header := _SESSION_HEADERS.get(self._endpoint.provider)) and request.payer.session:
                headers[header] = request.payer.session
            try:
                stream = HttpStream(self._endpoint, self._wire, builder, token_limit)
                # In a task of its own, or each token would resume every caller up to the runner.
                return await asyncio.create_task(stream.run(self._services.connection_pool, content, headers))
            except ProviderError as error:
                if builder.output_bytes or error.status not in _ADJUSTABLE_STATUSES:
                    raise
                if self._auth and error.status == 401 and not refreshed:
                    rejected, refreshed = headers, True
                elif _MIN_OUTPUT_TOKENS <= (allowed := error.allowed_output) < (request.max_tokens or allowed + 1):
                    request = replace(request, max_tokens=allowed)
                elif not (images.try_without_some(error) or self._drop_rejected_part(error, request, body, effort)):
                    raise
                log.warning("Retrying %s without what it rejected: %.300s", self._endpoint.label, error.message)

    def _change_effort(self, error: ProviderError, sent: str) -> bool:
        """Move to the nearest effort that the error offers. Returns False if it offers none, or the one sent."""
        offered = error.allowed_efforts
        if not sent or sent in offered or not (untried := offered - self._rejected_efforts):
            return False
        self._rejected_efforts.add(sent)
        self._endpoint = replace(self._endpoint, effort=families.nearest_effort(sent, untried))
        return True

    def _drop_rejected_part(self, error: ProviderError, request: ModelRequest, body: Json, effort: str) -> bool:
        """Remember to avoid the effort, field or reasoning that the error names. Returns False if it names none."""
        if self._change_effort(error, effort):
            return True
        for name, pattern in self._wire.optional_fields.items():
            if has_field(body, name) and error.matches(pattern):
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

    def _server(self) -> ModelServer:
        return ModelServer(
            self._services.connection_pool, self._endpoint, self._wire.headers(self._endpoint), self._auth
        )

    async def _explain(self, error: ProviderError) -> ModelError:
        """Return the error to show. For a model that is gone, it offers a successor."""
        provider, model = self._endpoint.provider, self._endpoint.model
        if not error.is_missing_model or model in (served := await self.list_models()):
            return error.to_model_error(self._endpoint.label)
        built_in = [name for name in PROVIDERS[provider].models if name != model] if provider in PROVIDERS else []
        gone = Phrase(
            "{provider} does not offer {model}, or no longer does: {cause}",
            provider=provider,
            model=code(model),
            cause=error.cause,
        )
        successor = find_successor(model, served or built_in, built_in)
        offer = Phrase(
            "The nearest model is {model}. An admin can make it the default with {command}.",
            model=code(successor),
            command=code(f"/model {provider}:{successor} --global"),
        )
        return ModelError("{cause}", cause=lines(gone, offer if successor else None))

    def _encode(self, request: ModelRequest) -> tuple[Json, bytes]:
        extra = self._endpoint.extra_body
        # `extra` appears twice so that its keys come before the history and its values take precedence.
        merged = {**extra, **self._wire.body(self._endpoint, request), **extra}
        body = without_fields(merged, self._rejected_fields)
        return body, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _create_auth(services: Services, profile: Profile, endpoint: Endpoint) -> Auth | None:
    if endpoint.provider == CODEX:
        return ChatGptAuth(services, profile)
    if endpoint.is_cloud and not endpoint.api_key:
        return cloud_auth.BY_PROVIDER[endpoint.provider](services, profile, endpoint)
    return None
