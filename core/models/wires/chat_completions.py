"""The wire format of OpenAI's Chat Completions API, including the quirks of the many compatible servers."""

import json
from typing import Any

from core.models import families
from core.models.answer_builder import AnswerBuilder, PartialCall
from core.models.history_repair import EMPTY_TEXT
from core.models.messages import Assistant, Image, ToolResult, Usage
from core.models.model import ModelRequest
from core.models.providers import Endpoint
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

# Values of `finish_reason`. The first of each is the usual one.
_BROKEN = ("error", "network_error", "insufficient_system_resource", "abort", "aborted")
_CUT_SHORT = ("length", "model_length", "model_context_window_exceeded")
_REFUSED = ("content_filter", "sensitive")


def _body(endpoint: Endpoint, request: ModelRequest) -> Json:
    is_openrouter = endpoint.provider == "openrouter"
    # OpenAI's reasoning models reject `max_tokens`, which other servers need.
    rejects_max_tokens = families.is_openai_reasoner(endpoint.model) and not is_openrouter
    limit_field = "max_completion_tokens" if rejects_max_tokens else "max_tokens"
    cache_marker = cache_control(endpoint) if is_openrouter and "claude" in endpoint.model else None
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in request.tools
    ]
    return drop_empty(
        model=endpoint.model,
        stream=True,
        stream_options={"include_usage": True},
        **{limit_field: request.max_tokens},
        temperature=request.temperature,
        reasoning=drop_empty(effort=endpoint.effort) if is_openrouter else None,
        reasoning_effort=None if is_openrouter else endpoint.effort,
        cache_control=None if request.ephemeral_note else cache_marker,
        tools=[{"type": "function", "function": tool} for tool in tools],
        messages=_messages(endpoint, request, cache_marker),
    )


def _messages(endpoint: Endpoint, request: ModelRequest, cache_marker: Json | None) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    pending_images: list[Image] = []  # tool messages cannot hold images, so these go in the next user message
    for message in renumber_foreign_calls(endpoint, request):
        if isinstance(message, Assistant):
            _add_user(messages, "", pending_images)
            messages.append(_assistant(endpoint, message))
        elif isinstance(message, ToolResult):
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text or EMPTY_TEXT})
            pending_images += message.images
        else:
            pending_images += message.images
            _add_user(messages, message.text, pending_images)
    _add_user(messages, "", pending_images)
    if request.ephemeral_note:
        _add_ephemeral_note(messages, request.ephemeral_note, cache_marker)
    return messages


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(media_type: str, data: str) -> Json:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}


def _add_user(messages: list[Json], text: str, images: list[Image]) -> None:
    """Append a user message if there is text or there are images, and clear `images`."""
    if images:
        parts = [_text(text or "The images from those tool calls:"), *image_parts(images, _image, _text)]
        messages.append({"role": "user", "content": parts})
        images.clear()
    elif text:
        messages.append({"role": "user", "content": text})


def _add_ephemeral_note(messages: list[Json], note: str, cache_marker: Json | None) -> None:
    """Add the note at the end, after the cache breakpoint if there is one."""
    last = messages[-1]
    if cache_marker:
        last["content"] = [_text(last["content"])] if isinstance(last["content"], str) else last["content"]
        last["content"][-1]["cache_control"] = cache_marker
    if last["role"] != "user":
        messages.append({"role": "user", "content": note})
    else:
        last["content"] += f"\n\n{note}" if isinstance(last["content"], str) else [_text(note)]


def _assistant(endpoint: Endpoint, answer: Assistant) -> Json:
    raw = raw_for_endpoint(endpoint, answer) or {}
    extras = raw.pop("extra_content", {})
    # These vendors reject an answer without their own reasoning field, which an answer from another model lacks.
    if endpoint.vendor in ("deepseek", "moonshotai"):
        raw.setdefault("reasoning_content", " ")
    elif endpoint.vendor == "google":
        extras.setdefault("0", {"google": {"thought_signature": "skip_thought_signature_validator"}})
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": sanitize_tool_name(call.name), "arguments": valid_arguments(call)},
        }
        | drop_empty(extra_content=extras.get(str(index)))
        for index, call in enumerate(answer.calls)
    ]
    return {"role": "assistant", "content": answer.text or None, **raw, **drop_empty(tool_calls=calls)}


class _Reader:
    """Handles the events of one stream."""

    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder
        self._by_index: dict[int | None, int] = {}
        self._reasoning: list[str] = []
        self._details: list[Json] = []
        self._extras: dict[int, Any] = {}
        self._has_finish_reason = False

    def __call__(self, event: Json) -> None:
        builder = self._builder
        if usage := event.get("usage"):
            builder.usage = _parse_usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            self._read_delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                builder.complete, self._has_finish_reason = reason not in _BROKEN, True
                builder.cut_short, builder.refused = reason in _CUT_SHORT, reason in _REFUSED
                self._save_raw()
        if event.get("type") == "done":
            builder.stream_ended = True
            if not self._has_finish_reason:
                builder.complete = all(_has_complete_arguments(call) for call in builder.calls)
            self._save_raw()

    def _read_delta(self, delta: Json) -> None:
        if thought := delta.get("reasoning_content"):
            self._reasoning.append(thought)
        self._builder.add_reasoning(thought or delta.get("reasoning"))
        content = delta.get("content") or delta.get("refusal")
        self._builder.add_text(
            "".join(part.get("text", "") for part in content) if isinstance(content, list) else content
        )
        for detail in delta.get("reasoning_details") or ():
            self._merge_reasoning_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)

    def _merge_reasoning_detail(self, detail: Json) -> None:
        """Add a piece of `reasoning_details`. OpenRouter streams a detail's text in pieces, and its signature last."""
        last = self._details[-1] if self._details else {}
        key = "summary" if "summary" in detail else "text"
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last and is_same and "data" not in detail and not last.get("signature"):
            last |= drop_empty(**detail) | {key: (last.get(key) or "") + (detail.get(key) or "")}
        else:
            self._details.append(detail)

    def _add_to_call(self, part: Json) -> None:
        """Add a streamed piece to the tool call that it continues, or start a new call."""
        calls, function = self._builder.calls, part.get("function") or {}
        index, call_id, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        position = self._by_index.get(index, len(calls))
        if position < len(calls):
            # Some servers give every call the same index, or none; some repeat the id and name in every piece.
            known = calls[position]
            if call_id and known.id and call_id != known.id and name:
                position = next((i for i, call in enumerate(calls) if call.id == call_id), len(calls))
            elif name and known.name and not call_id and (name != known.name or _has_complete_arguments(known)):
                position = len(calls)
        if position == len(calls):
            calls.append(PartialCall())
        self._by_index[index] = position
        call = calls[position]
        call.id, call.name = call.id or call_id, call.name or name
        if piece := function.get("arguments"):
            call.argument_chunks.append(piece if isinstance(piece, str) else json.dumps(piece))
        if extra := part.get("extra_content"):
            self._extras[position] = extra

    def _save_raw(self) -> None:
        reasoning = "".join(self._reasoning)
        self._builder.raw = drop_empty(
            reasoning_content=reasoning, reasoning_details=self._details, extra_content=self._extras
        )


def _has_complete_arguments(call: PartialCall) -> bool:
    try:
        json.loads("".join(call.argument_chunks))
    except (ValueError, RecursionError):
        return False
    return True


def _parse_usage(usage: Json) -> Usage:
    prompt, answer = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    prompt_tokens = usage.get("prompt_tokens") or 0
    cost = usage.get("cost")
    return Usage(
        prompt_tokens,
        # Some servers leave reasoning out of `completion_tokens`.
        max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt_tokens),
        prompt.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        prompt.get("cache_write_tokens") or 0,
        answer.get("reasoning_tokens") or 0,
        cost if isinstance(cost, int | float) and not usage.get("is_byok") else None,
    )


WIRE = WireFormat(
    lambda endpoint: f"{endpoint.base_url}/chat/completions",
    bearer_header,
    _body,
    _Reader,
    {
        "stream_options": "stream_options|include_usage",
        "reasoning_effort": "reasoning.?effort|support (thinking|reasoning)|thinking.level",
        "reasoning": "reasoning.effort|reasoning is mandatory",
        "temperature": "temperature",
        "max_tokens": "(unsupported|unknown|unrecognized).*max_tokens",
        "max_completion_tokens": "(unsupported|unknown|unrecognized).*max_completion_tokens",
    },
)
