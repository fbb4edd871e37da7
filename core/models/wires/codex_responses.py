"""The wire format of OpenAI's Responses API, used without storage on the provider's side."""

from collections.abc import Callable

from core.models import families
from core.models.answer_builder import AnswerBuilder, PartialCall
from core.models.credentials import CODEX
from core.models.history_repair import EMPTY_TEXT
from core.models.messages import Assistant, Message, ToolResult, Usage
from core.models.model import ModelRequest
from core.models.providers import Endpoint
from core.models.wire import (
    Json,
    WireFormat,
    bearer_header,
    drop_empty,
    image_parts,
    raw_for_endpoint,
    renumber_foreign_calls,
    sanitize_tool_name,
    valid_arguments,
)

_MIN_OUTPUT_TOKENS = 16


def _body(endpoint: Endpoint, request: ModelRequest) -> Json:
    items = [item for message in renumber_foreign_calls(endpoint, request) for item in _items(endpoint, message)]
    if request.ephemeral_note:
        items.append(_message("user", [_text(request.ephemeral_note)]))
    # The ChatGPT subscription's endpoint requires instructions, and accepts no output limit or temperature.
    by_subscription = endpoint.provider == CODEX
    max_tokens = max(request.max_tokens, _MIN_OUTPUT_TOKENS) if request.max_tokens else None
    reasons = endpoint.effort or families.is_openai_reasoner(endpoint.model)
    return drop_empty(
        model=endpoint.model,
        stream=True,
        store=False,
        include=["reasoning.encrypted_content"],
        max_output_tokens=None if by_subscription else max_tokens,
        temperature=None if by_subscription else request.temperature,
        reasoning=drop_empty(effort=endpoint.effort, summary="auto") if reasons else None,
        prompt_cache_key=request.payer.session,
        tools=[
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,
            }
            for tool in request.tools
        ],
        instructions=request.system or ("Be helpful." if by_subscription else None),
        input=items,
    )


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}  # the type is optional, but llama.cpp needs it


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _image(media_type: str, data: str) -> Json:
    return {"type": "input_image", "detail": "auto", "image_url": f"data:{media_type};base64,{data}"}


def _items(endpoint: Endpoint, message: Message) -> list[Json]:
    if isinstance(message, Assistant):
        return _answer_items(endpoint, message)
    content = [_text(message.text or EMPTY_TEXT), *image_parts(message.images, _image, _text)]
    if isinstance(message, ToolResult):
        output = content if message.images else content[0]["text"]
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
    return [_message("user", content)]


def _answer_items(endpoint: Endpoint, answer: Assistant) -> list[Json]:
    raw = raw_for_endpoint(endpoint, answer) or {}
    items = [_message("assistant", answer.text) | drop_empty(phase=raw.get("phase"))] if answer.text else []
    for call in answer.calls:
        function_call = {"type": "function_call", "call_id": call.id, "name": sanitize_tool_name(call.name)}
        items.append(function_call | {"arguments": valid_arguments(call)})
    for position, thought in raw.get("reasoning", ()):
        items.insert(min(position, len(items) - 1), thought)  # the API rejects reasoning as the last item
    return items


def _reader(builder: AnswerBuilder) -> Callable[[Json], None]:
    """Return the event handler for one stream."""
    items: list[Json] = []

    def read(event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                builder.add_text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                builder.add_reasoning(event["delta"])
            case "response.reasoning_summary_part.done":
                builder.add_reasoning("\n\n")
            case "response.output_item.added" if event["item"]["type"] == "message":
                builder.add_text("\n\n" if any(item["type"] == "message" for item in items) else "")
            case "response.output_item.added":
                builder.is_thinking = event["item"]["type"] == "reasoning"
            case "response.output_item.done":
                builder.is_thinking = False
                items.append(event["item"])
            case "response.completed" | "response.incomplete":
                _close(builder, items or event["response"].get("output") or [], event["response"])

    return read


def _close(builder: AnswerBuilder, items: list[Json], response: Json) -> None:
    """Fill in the tool calls, reasoning, usage and stop reason from the final response."""
    builder.calls = [
        PartialCall(item.get("call_id") or "", item["name"], [item.get("arguments") or ""])
        for item in items
        if item["type"] == "function_call"
    ]
    thoughts = [
        (position, {key: item.get(key) or [] for key in ("type", "summary", "encrypted_content")})
        for position, item in enumerate(items)
        if item["type"] == "reasoning" and item.get("encrypted_content")
    ]
    builder.raw = drop_empty(
        reasoning=thoughts, phase=next((item["phase"] for item in reversed(items) if item.get("phase")), None)
    )
    if usage := response.get("usage"):
        prompt, answer = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
        builder.usage = Usage(
            usage.get("input_tokens") or 0,
            usage.get("output_tokens") or 0,
            prompt.get("cached_tokens") or 0,
            prompt.get("cache_write_tokens") or 0,
            answer.get("reasoning_tokens") or 0,
        )
    reason = (response.get("incomplete_details") or {}).get("reason")
    builder.refused = reason == "content_filter"
    builder.cut_short = response.get("status") == "incomplete" and not builder.refused
    builder.complete = builder.stream_ended = True


WIRE = WireFormat(
    lambda endpoint: f"{endpoint.base_url}/responses",
    bearer_header,
    _body,
    _reader,
    {
        "reasoning.summary": r"reasoning\.summary|reasoning summaries",
        "reasoning": r"reasoning\.effort|parameter.{0,4}reasoning|unsupported value.*supported values",
        "include": "encrypted content is not supported",
        "temperature": "temperature",
        "prompt_cache_key": "prompt_cache_key",
        "max_output_tokens": "unsupported.*max_output_tokens",
    },
)
