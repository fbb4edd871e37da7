"""What the wire formats have in common."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from core.loose_json import object_in
from core.models.draft import Draft
from core.models.messages import Assistant, Image, ToolCall
from core.models.model import Request
from core.models.providers import Endpoint

Json = dict[str, Any]
LOST_IMAGE = "[An image that is no longer stored.]"


@dataclass(frozen=True)
class Wire:
    url: Callable[[Endpoint], str]
    headers: Callable[[Endpoint], dict[str, str]]
    body: Callable[[Endpoint, Request], Json]  # the history comes last, so that one request begins like the last
    reader: Callable[[Draft], Callable[[Json], None]]  # takes each event of one stream
    optional: Mapping[str, str]  # fields that some servers refuse, each with a pattern for that refusal


def bearer(endpoint: Endpoint) -> dict[str, str]:
    return {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


def present(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value or value == 0}


def own_raw(endpoint: Endpoint, answer: Assistant) -> Any:
    """What was kept for this very model. Another would refuse it."""
    is_own = answer.raw and (answer.provider, answer.model) == (endpoint.provider, endpoint.model)
    return json.loads(answer.raw).get(endpoint.api_mode) if is_own else None


def arguments(call: ToolCall) -> str:
    """Servers parse past calls, so one whose arguments were malformed goes back with none. Its result says why."""
    return "{}" if object_in(call.arguments) is None else call.arguments


def identifier(name: str) -> str:
    """A call's id or name, in the characters that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def pictures(images: Iterable[Image], picture: Callable[[str, str], Json], text: Callable[[str], Json]) -> list[Json]:
    """`picture` is given the media type and the content in base64."""
    parts = []
    for image in images:
        try:
            parts.append(picture(image.media_type, base64.b64encode(Path(image.path).read_bytes()).decode()))
        except OSError:
            parts.append(text(LOST_IMAGE))
    return parts


def cache_mark(endpoint: Endpoint) -> Json:
    return {"type": "ephemeral"} | ({"ttl": "1h"} if endpoint.cache_ttl == "1h" else {})
