"""What the wire formats have in common."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from core.base.loose_json import parse_json_object
from core.models.answer_builder import AnswerBuilder
from core.models.messages import Assistant, Image, Message, ToolCall, ToolResult
from core.models.model import ModelRequest
from core.models.providers import Endpoint

Json = dict[str, Any]
MISSING_IMAGE = "[An image that is no longer stored.]"


@dataclass(frozen=True)
class WireFormat:
    url: Callable[[Endpoint], str]
    headers: Callable[[Endpoint], dict[str, str]]
    body: Callable[[Endpoint, ModelRequest], Json]  # the history comes last, so that one request begins like the last
    reader: Callable[[AnswerBuilder], Callable[[Json], None]]  # takes each event of one stream
    optional_fields: Mapping[str, str]  # fields that some servers refuse, each with a pattern for that refusal


def bearer_header(endpoint: Endpoint) -> dict[str, str]:
    return {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


def drop_empty(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value or value == 0}


def raw_for_endpoint(endpoint: Endpoint, answer: Assistant) -> Any:
    """What was kept for this very model. Another would refuse it."""
    return json.loads(answer.raw).get(endpoint.api_mode) if answer.raw and _is_from_endpoint(endpoint, answer) else None


def renumber_foreign_calls(endpoint: Endpoint, request: ModelRequest) -> Iterator[Message]:
    """The messages, with other models' calls numbered afresh: each server has its own rules for ids.

    Nine letters and digits suit the strictest. A model's own ids are left alone, as some carry meaning.
    """
    numbers, renamed = count(1), dict[str, str]()
    for message in request.messages:
        if isinstance(message, Assistant):
            renamed = {
                call.id: f"call{next(numbers):05}" for call in message.calls if not _is_from_endpoint(endpoint, message)
            }
            if renamed:
                message = replace(message, calls=tuple(replace(call, id=renamed[call.id]) for call in message.calls))
        elif isinstance(message, ToolResult) and renamed:
            message = replace(message, call_id=renamed[message.call_id])
        yield message


def _is_from_endpoint(endpoint: Endpoint, answer: Assistant) -> bool:
    return (answer.provider, answer.model) == (endpoint.provider, endpoint.model)


def valid_arguments(call: ToolCall) -> str:
    """Servers parse past calls, so one whose arguments were malformed goes back with none. Its result says why."""
    return "{}" if parse_json_object(call.arguments) is None else call.arguments


def sanitize_tool_name(name: str) -> str:
    """A called tool's name, in the characters that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def image_parts(
    images: Iterable[Image], picture: Callable[[str, str], Json], text: Callable[[str], Json]
) -> list[Json]:
    """`picture` is given the media type and the content in base64."""
    parts = []
    for image in images:
        try:
            parts.append(picture(image.media_type, base64.b64encode(Path(image.path).read_bytes()).decode()))
        except OSError:
            parts.append(text(MISSING_IMAGE))
    return parts


def cache_control(endpoint: Endpoint) -> Json:
    return {"type": "ephemeral"} | ({"ttl": "1h"} if endpoint.cache_ttl == "1h" else {})
