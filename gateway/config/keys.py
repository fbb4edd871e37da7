"""Key paths into nested mappings and lists. A number in a path is an index into a list."""

import csv
from collections.abc import Iterator
from typing import Any

from core.base.errors import UsageError

KeyPath = tuple[str, ...]

MAX_KEY_PARTS = 16


def parse(dotted: str) -> KeyPath:
    """Parse a dotted key. A part that contains a dot goes in double quotes: `prices."gpt-5.5".input`."""
    parts = next(csv.reader([" ".join(dotted.split())[:1000]], delimiter="."), [])
    if not (0 < len(parts) <= MAX_KEY_PARTS and all(parts)):
        raise UsageError("{key} is not a key. A key looks like model.default.", key=dotted[:100])
    return tuple(parts)


def to_dotted(key: KeyPath) -> str:
    return ".".join(f'"{part}"' if "." in part else part for part in key)


def children(data: Any) -> dict[str, Any]:
    """Return the items of a mapping or list, by key. Any other value has none."""
    if isinstance(data, list | tuple):
        return {str(index): item for index, item in enumerate(data)}
    return data if isinstance(data, dict) else {}


def get(data: Any, key: KeyPath) -> Any:
    """Return the value at `key`, or None."""
    for part in key:
        data = children(data).get(part)
    return data


def put(data: Any, key: KeyPath, value: Any) -> Any:
    """Return a copy with `value` at `key`. None removes the key, and any section that this leaves empty."""
    if not key:
        return value
    if value is None and key[0] not in children(data):
        return data
    before = children(data).get(key[0])
    after = put(before, key[1:], value)
    if isinstance(data, list):
        if not key[0].isdecimal() or int(key[0]) > len(data):
            raise UsageError(
                "{part} is no place in a list of {count}, which starts at 0.", part=key[0], count=len(data)
            )
        index = int(key[0])
        replacement = [] if after is None else [after]
        return data[:index] + replacement + data[index + 1 :]
    became_empty = value is None and before and after == {}
    if after is None or became_empty:
        return {name: item for name, item in data.items() if name != key[0]}
    return children(data) | {key[0]: after}


def leaves(data: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield every value that is not a mapping or list, with its key."""
    if not isinstance(data, dict | list | tuple):
        yield key, data
    for name, item in children(data).items():
        yield from leaves(item, (*key, name))


def is_under(key: KeyPath, section: KeyPath) -> bool:
    return key[: len(section)] == section
