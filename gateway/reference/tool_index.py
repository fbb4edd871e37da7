"""Generates the index of the built-in tools."""

import json

from core.base.discovery import find_instances, list_modules
from core.tools import toolset_names
from core.tools.index import index_entry
from core.tools.tool import Tool
from gateway.config.packages import TOOL_PACKAGE


def render_index() -> str:
    entries = {
        tool.name: index_entry(module, tool)
        for module in list_modules(TOOL_PACKAGE)
        for tool in find_instances(module, Tool)
    }
    for name, entry in entries.items():
        if entry["toolset"] not in toolset_names.BUILT_IN:
            raise ValueError(f"{name} would never be offered: add its toolset {entry['toolset']} to BUILT_IN")
    return "".join(f"{json.dumps(entry, ensure_ascii=False)}\n" for entry in entries.values())
