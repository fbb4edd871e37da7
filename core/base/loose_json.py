"""JSON that a model or a person wrote, which may be anything."""

import json
from typing import Any


def parse_json_object(text: str | bytes) -> dict[str, Any] | None:
    """None if it is malformed, nested too deeply to read, or not an object."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
