"""The `WireFormat` interface, and helpers that the wire formats share."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from core.base.loose_json import parse_json_object
from core.models.answer_builder import AnswerBuilder
from core.models.images import stand_in_for
from core.models.messages import Assistant, Image, Message, ToolCall, ToolResult
from core.models.model import ModelRequest
from core.models.providers import Endpoint

Json = dict[str, Any]
MISSING_IMAGE = "[An image that is no longer stored.]"


class WireFormat(NamedTuple):
    """How to write requests and read streams for one provider API."""

    url: Callable[[Endpoint], str]
    headers: Callable[[Endpoint], dict[str, str]]
    body: Callable[[Endpoint, ModelRequest], Json]  # puts the history last, so that successive requests share a prefix
    reader: Callable[[AnswerBuilder], Callable[[Json], None]]  # makes the event handler for one stream
    # Fields that some servers reject, each with a pattern that matches the error. `a.b` is the field `b` inside `a`.
    optional_fields: Mapping[str, str]


def bearer_header(endpoint: Endpoint) -> dict[str, str]:
    return {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


def drop_empty(**fields: Any) -> Json:
    """Return the fields that are not None or empty. Zero and False are kept."""
    return {name: value for name, value in fields.items() if value or value == 0}


def has_field(body: Json, path: str) -> bool:
    name, _, inner = path.partition(".")
    return name in body and (not inner or (isinstance(body[name], dict) and inner in body[name]))


def without_fields(body: Json, paths: Iterable[str]) -> Json:
    """Return a copy without these fields, and without any object that this leaves empty."""
    body = dict(body)
    for path in paths:
        if has_field(body, path):
            name, _, inner = path.partition(".")
            body[name] = inner and {key: value for key, value in body[name].items() if key != inner}
            if not body[name]:
                del body[name]
    return body


def raw_for_endpoint(endpoint: Endpoint, answer: Assistant) -> Any:
    """Return an answer's provider-specific data if this same model wrote it. Any other model would reject it."""
    return json.loads(answer.raw).get(endpoint.api_mode) if answer.raw and _is_from_endpoint(endpoint, answer) else None


def renumber_foreign_calls(endpoint: Endpoint, request: ModelRequest) -> Iterator[Message]:
    """Yield the messages, with new ids for the tool calls that other models made.

    Each server has its own rules for ids, and nine letters and digits satisfy the strictest. The model's own ids are
    kept, because some carry meaning.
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
    """Return a past call's arguments, or `{}` if they were malformed.

    Servers parse past calls and would reject the request. The call's result already explains the error.
    """
    return "{}" if parse_json_object(call.arguments) is None else call.arguments


def sanitize_tool_name(name: str) -> str:
    """Restrict a called tool's name to the characters and length that every provider accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def image_parts(
    images: Iterable[Image], make_image: Callable[[str, str], Json], make_text: Callable[[str], Json]
) -> list[Json]:
    """Return a content part for each image. `make_image` takes the media type and a stand-in for the base64 data.

    An image whose file is gone becomes a text part.
    """
    return [
        make_image(image.media_type, stand_in_for(image)) if Path(image.path).is_file() else make_text(MISSING_IMAGE)
        for image in images
    ]


def cache_control(endpoint: Endpoint) -> Json:
    """Return Anthropic's marker for a prompt cache breakpoint."""
    return {"type": "ephemeral"} | ({"ttl": "1h"} if endpoint.cache_ttl == "1h" else {})
