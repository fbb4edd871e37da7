"""Checks the body of a coding agent's model call.

A provider can be told to fetch an address, or to run a tool of its own. That would carry data past the proxy.
"""

import re
from collections.abc import Iterator

from core.base.loose_json import parse_json_object
from core.base.text import replace_lone_surrogates, truncate_line

MAX_REQUEST_BYTES = 32 * 2**20

_NETWORK_OPTIONS = ("container", "enable_search", "mcp_servers", "models", "plugins", "search_parameters")
# The types of tool that the agent runs itself, or that only look up other tools.
_LOCAL_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|tool_search\w*|(bash|text_editor|memory|computer)_\d+"
)
_ADDRESS_KEY = re.compile(r"(\w+_)?ur[li]|file_data")
_ADDRESS = re.compile(r"(?!data:)[^:]*:")


def find_problem(body: bytes, model: str) -> str | None:
    """Return why a call may not be made, or None."""
    if len(body) > MAX_REQUEST_BYTES:
        return f"it is over {MAX_REQUEST_BYTES // 2**20} MiB"
    if (call := parse_json_object(body)) is None:
        return "it is not a JSON object"
    if call.get("model") != model:
        return f"it names another model than {model}"
    for option, value in call.items():
        if option == "web_search_options" or (value and option in _NETWORK_OPTIONS):
            return f"with `{option}` the provider would reach other hosts"
    for key, value in _walk(call):
        if key == "tools" and (kind := _find_provider_tool(value)):
            return f"the provider would run the tool `{replace_lone_surrogates(truncate_line(kind))}`"
        if isinstance(value, str) and _ADDRESS_KEY.fullmatch(key) and _ADDRESS.match(value):
            return "the provider would fetch an address in it"
    return None


def _find_provider_tool(tools: object) -> str | None:
    listed = tools if isinstance(tools, list) else [tools]
    kinds = (str(tool.get("type") or "custom") for tool in listed if isinstance(tool, dict))
    return next((kind for kind in kinds if not _LOCAL_TOOL.fullmatch(kind)), None)


def _walk(call: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield every key and value that the provider acts on. A tool's schema and a call's arguments are only text."""
    pending: list[object] = [call]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            for key, value in node.items():
                is_arguments = key == "input" and node.get("type") == "tool_use" and node is not call
                if not (is_arguments or key in ("parameters", "input_schema", "schema")):
                    yield key, value
                    pending.append(value)
