"""Parses JSON that a model or a person wrote, and that may therefore be invalid."""

import json
from typing import Any


def parse_json_object(text: str | bytes) -> dict[str, Any] | None:
    """Parse a JSON object. Return None if the text is malformed, nested too deeply, or not an object."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
