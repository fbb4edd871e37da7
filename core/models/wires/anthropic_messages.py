"""The wire format of Anthropic's Messages API."""

import json

from core.models import families
from core.models.answer_builder import AnswerBuilder, PartialCall
from core.models.history_repair import EMPTY_TEXT
from core.models.messages import Assistant, Message, ToolResult, Usage
from core.models.model import ModelRequest
from core.models.providers import Endpoint, provider_for_url
from core.models.wire import (
    Json,
    WireFormat,
    bearer_header,
    cache_control,
    drop_empty,
    image_parts,
    raw_for_endpoint,
    renumber_foreign_calls,
    sanitize_tool_name,
    valid_arguments,
)

_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_THINKING_BUDGETS = {"minimal": 1024, "low": 4000, "medium": 8000}
_MAX_THINKING_BUDGET = 16_000
_MIN_THINKING_BUDGET = 1024


def _headers(endpoint: Endpoint) -> dict[str, str]:
    """Return the headers.

    Compatible servers get the key twice: some read only `x-api-key`, and some only a bearer token, as MiniMax does.
    """
    headers = {"anthropic-version": "2023-06-01", **drop_empty(**{"x-api-key": endpoint.api_key})}
    is_official = provider_for_url(endpoint.base_url) == "anthropic" or endpoint.is_cloud
    return headers if is_official else headers | bearer_header(endpoint)


def _body(endpoint: Endpoint, request: ModelRequest) -> Json:
    cache_marker = cache_control(endpoint)
    max_tokens = request.max_tokens or families.anthropic_output_limit(endpoint.model)
    messages: list[Json] = []
    for message in renumber_foreign_calls(endpoint, request):
        role = "assistant" if isinstance(message, Assistant) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _blocks(endpoint, message)
    if request.ephemeral_note:
        messages[-1]["content"][-1]["cache_control"] = cache_marker
        messages[-1]["content"].append(_text(request.ephemeral_note))
    return drop_empty(
        model=endpoint.model,
        stream=True,
        max_tokens=max_tokens,
        temperature=request.temperature,
        **_thinking(endpoint, max_tokens),
        cache_control=None if request.ephemeral_note else cache_marker,  # at the top level, it marks the last block
        tools=[
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ],
        system=[_text(request.system) | {"cache_control": cache_marker}] if request.system.strip() else None,
        messages=messages,
    )


def _thinking(endpoint: Endpoint, max_tokens: int) -> Json:
    adaptive = {"thinking": {"type": "adaptive", "display": "summarized"}}  # without `display`, none of it is streamed
    if not endpoint.effort:
        return adaptive if families.thinks_by_default(endpoint.model) else {}
    if endpoint.effort == "none":
        return {"thinking": {"type": "disabled"}}
    if families.has_adaptive_thinking(endpoint.model):
        return adaptive | {"output_config": {"effort": endpoint.effort}}
    budget = min(_THINKING_BUDGETS.get(endpoint.effort, _MAX_THINKING_BUDGET), max_tokens // 2)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _MIN_THINKING_BUDGET else {}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(media_type: str, data: str) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _blocks(endpoint: Endpoint, message: Message) -> list[Json]:
    if isinstance(message, Assistant):
        return _answer_blocks(endpoint, message)
    content = [*image_parts(message.images, _image, _text), _text(message.text if message.text.strip() else EMPTY_TEXT)]
    if isinstance(message, ToolResult):
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
        return [result | ({"is_error": True} if message.failed else {})]
    return content


def _answer_blocks(endpoint: Endpoint, answer: Assistant) -> list[Json]:
    blocks = [_text(answer.text)] if answer.text.strip() else []
    for call in answer.calls:
        tool_use = {"type": "tool_use", "id": call.id, "name": sanitize_tool_name(call.name)}
        blocks.append(tool_use | {"input": json.loads(valid_arguments(call))})
    for position, thought in raw_for_endpoint(endpoint, answer) or ():
        blocks.insert(position, thought)
    return blocks


class _Reader:
    """Handles the events of one stream."""

    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder
        self._blocks: dict[int, Json] = {}
        self._calls: dict[int, PartialCall] = {}
        self._usage: Json = {}

    def __call__(self, event: Json) -> None:
        builder = self._builder
        match event.get("type"):
            case "content_block_delta":
                self._apply_delta(event["index"], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                builder.add_text(block.get("text"))
                builder.is_thinking = block["type"] in _THINKING_BLOCKS
                if block["type"] == "tool_use":
                    self._calls[event["index"]] = PartialCall(block.get("id") or "", block["name"])
                    builder.calls.append(self._calls[event["index"]])
            case "content_block_stop":
                builder.is_thinking = False
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "message_delta":
                self._update_usage(event.get("usage"))
                reason = event["delta"].get("stop_reason")
                builder.cut_short = reason in ("max_tokens", "model_context_window_exceeded")
                builder.refused = reason == "refusal"
                details = event["delta"].get("stop_details") or {}
                builder.refusal_reason = str(details.get("explanation") or details.get("category") or "")
            case "message_stop":
                self._close()

    def _apply_delta(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                self._builder.add_text(delta["text"])
            case "input_json_delta" if index in self._calls:
                self._calls[index].argument_chunks.append(delta["partial_json"])
            case "thinking_delta":
                self._builder.add_reasoning(delta["thinking"])
                block["thinking"] = block.get("thinking", "") + delta["thinking"]
            case "signature_delta":
                block["signature"] = delta["signature"]

    def _update_usage(self, usage: Json | None) -> None:
        total = self._usage = self._usage | drop_empty(**usage or {})
        read, written = total.get("cache_read_input_tokens", 0), total.get("cache_creation_input_tokens", 0)
        prompt = total.get("input_tokens", 0) + read + written
        thought = total.get("output_tokens_details", {}).get("thinking_tokens") or 0
        self._builder.usage = Usage(prompt, total.get("output_tokens", 0), read, written, thought)

    def _close(self) -> None:
        for index, call in self._calls.items():
            if not any(call.argument_chunks):  # a proxy may send the whole input in the block's start event
                call.argument_chunks = [json.dumps(self._blocks[index].get("input") or {})]
        blocks = enumerate(self._blocks.values())
        self._builder.raw = [(index, block) for index, block in blocks if block["type"] in _THINKING_BLOCKS]
        self._builder.complete = self._builder.stream_ended = True


WIRE = WireFormat(
    lambda endpoint: f"{endpoint.base_url.removesuffix('/v1')}/v1/messages",
    _headers,
    _body,
    _Reader,
    {
        "output_config": "output_config|effort",
        "thinking.display": "display",
        "thinking": r"thinking\.type|support.*thinking|thinking.*not supported",
        "temperature": "temperature",
        "cache_control": "^cache_control",
    },
)
