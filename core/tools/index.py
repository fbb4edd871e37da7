"""The index of the built-in tools, so that a tool's module is imported only when the model calls it.

`python -m gateway.reference` generates it from the tools' definitions, as one JSON object on each line.
"""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from core.models.model import ToolSpec
from core.tools.tool import Condition, Effect, Tool, ToolListing


def read_index(path: Path) -> dict[str, ToolListing]:
    listings = (_listing(json.loads(line)) for line in path.read_bytes().splitlines())
    return {listing.name: listing for listing in listings}


def index_entry(module: str, tool: Tool) -> dict[str, Any]:
    """Return the line for a tool, which `module` must define under its own name."""
    return {
        "name": tool.name,
        "module": module,
        "toolset": tool.toolset,
        "effect": tool.effect.name,
        "available_if": tool.available_if and _name_of(tool.available_if),
        "deferred": _name_of(tool.deferred) if callable(tool.deferred) else tool.deferred,
        "restricted": tool.restricted,
        "also_in": tool.also_in,
        "rare_options": tool.rare_options,
        "summary": tool.listing.summary,
        "description": tool.spec.description,
        "parameters": tool.spec.parameters,
    }


def _listing(entry: dict[str, Any]) -> ToolListing:
    return ToolListing(
        source=entry["module"],
        spec=ToolSpec(entry["name"], entry["description"], entry["parameters"]),
        summary=entry["summary"],
        toolset=entry["toolset"],
        effect=Effect[entry["effect"]],
        available_if=entry["available_if"] and resolve_name(entry["available_if"]),
        deferred=resolve_name(entry["deferred"]) if isinstance(entry["deferred"], str) else entry["deferred"],
        restricted=entry["restricted"],
        also_in=tuple(entry["also_in"]),
        rare_options=tuple(entry["rare_options"]),
    )


def _name_of(condition: Condition) -> str:
    if not condition.__qualname__.isidentifier():
        raise ValueError(f"{condition.__module__} must give a tool's condition as a top-level function")
    return f"{condition.__module__}:{condition.__qualname__}"
