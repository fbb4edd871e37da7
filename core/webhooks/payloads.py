"""An event's payload: its fields, the filters that test them, and the templates that they fill."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from core.base.errors import UserError
from core.base.files import expand_user, report_read_errors
from core.base.text import replace_lone_surrogates, shorten
from core.history.quoting import quoted
from core.platforms.types import Address
from core.settings.webhooks import Filter

MAX_VALUE_LENGTH = 4000
MAX_DEPTH = 100
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
_MISSING: Any = object()


@dataclass(frozen=True)
class WebhookEvent:
    """What a sender reported. It is stored as JSON."""

    type: str
    payload: Any
    headers: dict[str, str] = field(default_factory=dict)  # by their names in lower case, without those that sign
    message: Address | None = None  # for an alert in a watched room: where it is, with `reply_to` its ref

    def get(self, path: str) -> Any:
        """Return the value at a dotted path in the payload, or else the type, the whole payload or a header."""
        if (value := _follow(self.payload, path.split("."))) is not _MISSING:
            return value
        if path.startswith("headers."):
            return self.headers.get(path.removeprefix("headers.").lower(), _MISSING)
        names = {"event": self.type, "event_type": self.type, "payload": self.payload, "__raw__": self.payload}
        return _follow(names, path.split("."))

    def masked(self, mask: Callable[[str], str]) -> "WebhookEvent":
        """Mask each name and value by itself. In the JSON, masking a secret's digits in a number would break it."""
        headers, payload = _mask_values(self.headers, mask), _mask_values(self.payload, mask)
        return replace(self, type=mask(self.type), payload=payload, headers=headers)


def _mask_values(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {mask(name): _mask_values(item, mask) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_values(item, mask) for item in value]
    masked = mask(text := str(value))
    return value if masked == text else masked


def parse_json(source: str | bytes) -> Any:
    """Parse a payload into values that can be stored. Raises a `UserError` if it is not JSON or is nested too deep."""
    try:
        value = json.loads(source)
        if _exceeds_depth(value, MAX_DEPTH):
            raise RecursionError
        return json.loads(replace_lone_surrogates(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        raise UserError("The payload must be JSON, nested at most {depth} deep.", depth=MAX_DEPTH) from None


def _exceeds_depth(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_exceeds_depth(item, depth - 1) for item in items if isinstance(item, dict | list))


def _follow(value: Any, path: Iterable[str]) -> Any:
    for part in path:
        if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict) and part in value:
            value = value[part]
        else:
            return _MISSING
    return value


def fill(template: str, event: WebhookEvent, *, quote: bool = False) -> str:
    """Replace each `{path}` with its value. One that the event lacks stays as it is written.

    With `quote`, each value is JSON on one line, so that a model can tell it from the template's own words.
    """

    def value_of(match: re.Match[str]) -> str:
        if (value := event.get(match[1])) is _MISSING:
            return match[0]
        text = _as_text(value)
        if quote and (isinstance(value, str) or len(text) > MAX_VALUE_LENGTH):
            return quoted(shorten(text, MAX_VALUE_LENGTH, whole=None))
        return shorten(text, MAX_VALUE_LENGTH, whole=None)

    return _PLACEHOLDER.sub(value_of, template)


def can_fill(template: str, event: WebhookEvent) -> bool:
    return all(event.get(path) is not _MISSING for path in _PLACEHOLDER.findall(template))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else quoted(value)


def passes(test: Filter, event: WebhookEvent, home: Path) -> bool:
    """Return whether an event passes a filter. A relative `in_file` is in `home`."""
    if test.not_:
        return not passes(test.not_, event, home)
    if not test.field:
        results = (passes(each, event, home) for each in (*test.all, *test.any))
        return all(results) if test.operator == "all" else any(results)
    value = event.get(test.field)
    is_present = value is not _MISSING
    match test.operator:
        case "exists":
            return is_present == test.exists
        case "missing":
            return is_present != test.missing
        case "not_equals":
            return bool(value != test.not_equals)
        case _:
            return is_present and _compare(test, value, home)


def _compare(test: Filter, value: Any, home: Path) -> bool:
    if test.regex:
        return bool(test.regex.search(_as_text(value)))
    match test.operator:
        case "equals":
            return bool(value == test.equals)
        case "in_":
            return value in test.in_
        case "in_file":
            return _as_text(value) in _read_values(home / expand_user(test.in_file))
        case _:
            if isinstance(value, list | dict):
                return test.contains in list(value)
            return _as_text(test.contains) in _as_text(value)


def _read_values(path: Path) -> list[str]:
    """Read a JSON list, the keys of a JSON object, or one value on each line."""
    with report_read_errors(path):
        text = path.read_text()
    try:
        listed = json.loads(text)
    except ValueError:
        listed = None
    return list(map(_as_text, listed)) if isinstance(listed, list | dict) else list(map(str.strip, text.splitlines()))
