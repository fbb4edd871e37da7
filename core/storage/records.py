"""Stores frozen dataclasses in JSON columns.

Fields at their default value are left out, so adding a field with a default needs no migration.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")


def dump(record: object) -> str:
    kind: type = type(record)
    return _adapter(kind).dump_json(record, exclude_defaults=True).decode()


def load(kind: type[T], column: str) -> T:
    record: T = _adapter(kind).validate_json(column)  # type: ignore[arg-type]
    return record


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter  # loads pydantic

    return TypeAdapter(kind)
