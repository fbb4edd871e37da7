"""OpenAI's Chat Completions, with the dialects of the many servers that copy it."""

import json
import re
from typing import Any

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

_OPENAI_REASONER = re.compile(r"o\d|gpt-[5-9]")  # these refuse `max_tokens`, which other servers need
# Values of `finish_reason`. The first of each is the usual one.
_BROKEN = ("error", "network_error", "insufficient_system_resource", "abort", "aborted")
_CUT_SHORT = ("length", "model_length", "model_context_window_exceeded")
_REFUSED = ("content_filter", "sensitive")


def _body(endpoint: Endpoint, request: ModelRequest) -> Json:
    cap = "max_completion_tokens" if _OPENAI_REASONER.match(endpoint.model) else "max_tokens"
    routed = endpoint.provider == "openrouter"
    mark = cache_control(endpoint) if routed and "claude" in endpoint.model else None
    tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools]
    return drop_empty(
        model=endpoint.model,
        stream=True,
        stream_options={"include_usage": True},
        **{cap: request.max_tokens},
        temperature=request.temperature,
        reasoning=drop_empty(effort=endpoint.effort) if routed else None,
        reasoning_effort=None if routed else endpoint.effort,
        cache_control=None if request.ephemeral_note else mark,
        tools=[{"type": "function", "function": tool} for tool in tools],
        messages=_messages(endpoint, request, mark),
    )


def _messages(endpoint: Endpoint, request: ModelRequest, mark: Json | None) -> list[Json]:
    out: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    shown: list[Image] = []  # a tool's message cannot hold images, so they go in a user's message after it
    for message in renumber_foreign_calls(endpoint, request):
        if isinstance(message, Assistant):
            _add_user(out, "", shown)
            out.append(_assistant(endpoint, message))
        elif isinstance(message, ToolResult):
            out.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text or EMPTY_TEXT})
            shown += message.images
        else:
            shown += message.images
            _add_user(out, message.text, shown)
    _add_user(out, "", shown)
    if request.ephemeral_note:
        _add_ephemeral_note(out, request.ephemeral_note, mark)
    return out


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(media_type: str, data: str) -> Json:
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}


def _add_user(out: list[Json], text: str, images: list[Image]) -> None:
    """Takes the images out of the list."""
    if images:
        parts = [_text(text or "The images from those tool calls:"), *image_parts(images, _image, _text)]
        out.append({"role": "user", "content": parts})
        images.clear()
    elif text:
        out.append({"role": "user", "content": text})


def _add_ephemeral_note(out: list[Json], aside: str, mark: Json | None) -> None:
    last = out[-1]
    if mark:
        last["content"] = [_text(last["content"])] if isinstance(last["content"], str) else last["content"]
        last["content"][-1]["cache_control"] = mark
    if last["role"] != "user":
        out.append({"role": "user", "content": aside})
    else:
        last["content"] += f"\n\n{aside}" if isinstance(last["content"], str) else [_text(aside)]


def _assistant(endpoint: Endpoint, answer: Assistant) -> Json:
    raw = raw_for_endpoint(endpoint, answer) or {}
    extras = raw.pop("extra_content", {})
    # These refuse an answer that lacks their own kind of reasoning, as one from another model does.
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
    def __init__(self, draft: AnswerBuilder) -> None:
        self._builder = draft
        self._by_index: dict[int | None, int] = {}
        self._reasoning: list[str] = []
        self._details: list[Json] = []
        self._extras: dict[int, Any] = {}
        self._has_finish_reason = False

    def __call__(self, event: Json) -> None:
        draft = self._builder
        if usage := event.get("usage"):
            draft.usage = _parse_usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            self._read_delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                draft.complete, self._has_finish_reason = reason not in _BROKEN, True
                draft.cut_short, draft.refused = reason in _CUT_SHORT, reason in _REFUSED
                self._save_raw()
        if event.get("type") == "done":
            draft.stream_ended = True
            if not self._has_finish_reason:
                draft.complete = all(_has_complete_arguments(call) for call in draft.calls)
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
        """OpenRouter streams the text of one detail in pieces, and its signature last."""
        last, key = self._details[-1] if self._details else {}, "summary" if "summary" in detail else "text"
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last and is_same and "data" not in detail and not last.get("signature"):
            last |= drop_empty(**detail) | {key: (last.get(key) or "") + (detail.get(key) or "")}
        else:
            self._details.append(detail)

    def _add_to_call(self, part: Json) -> None:
        calls, function = self._builder.calls, part.get("function") or {}
        index, call_id, name = part.get("index"), part.get("id") or "", function.get("name") or ""
        position = self._by_index.get(index, len(calls))
        if position < len(calls):
            # Some servers give every call the same index, or none; some repeat the id and name in every piece.
            known = calls[position]
            if call_id and known.id and call_id != known.id and name:
                position = next((at for at, call in enumerate(calls) if call.id == call_id), len(calls))
            elif name and known.name and not call_id and (name != known.name or _has_complete_arguments(known)):
                position = len(calls)
        if position == len(calls):
            calls.append(PartialCall())
        self._by_index[index], call = position, calls[position]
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
    read = usage.get("prompt_tokens") or 0
    cost = usage.get("cost")
    return Usage(
        read,
        max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read),  # some count thoughts apart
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
        "reasoning_effort": "reasoning.?effort|support (thinking|reasoning)",
        "reasoning": "reasoning.effort|reasoning is mandatory",
        "temperature": "temperature",
        "max_tokens": "(unsupported|unknown|unrecognized).*max_tokens",
        "max_completion_tokens": "(unsupported|unknown|unrecognized).*max_completion_tokens",
    },
)
