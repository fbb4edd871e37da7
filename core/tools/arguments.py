"""Repairs tool arguments that a model wrote as strings, such as a list in quotes."""

import json
from collections.abc import Mapping
from typing import Any

_JSON_TYPES = {list: "array", dict: "object", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def decode_strings(arguments: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Decode each string that holds JSON of a type that the schema asks for. Where a string is allowed, it stays."""
    return dict(_decode(arguments, schema, schema))


def _decode(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    options = _options(schema, root)
    if isinstance(value, str):
        value = _decode_string(value, options)
    for option in options:
        if isinstance(value, dict) and isinstance(properties := option.get("properties"), dict):
            return {name: _decode(item, properties.get(name), root) for name, item in value.items()}
        if isinstance(value, list) and "items" in option:
            return [_decode(item, option["items"], root) for item in value]
    return value


def _decode_string(text: str, options: list[Mapping[str, Any]]) -> Any:
    declared = [option.get("type", "string") for option in options]  # with no type, a string is allowed
    types = [name for each in declared for name in (each if isinstance(each, list) else [each])]
    if not types or "string" in types:
        return text
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    kind = _JSON_TYPES.get(type(value))
    return value if kind in types or (kind == "integer" and "number" in types) else text


def _options(schema: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the schemas of which a value must match one."""
    schema = _follow_reference(schema, root)
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    return [_follow_reference(each, root) for each in alternatives] if isinstance(alternatives, list) else [schema]


def _follow_reference(schema: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}
