"""One turn's tools.

Rare tools and those of MCP servers are reached through `find_tools` and `use_tool`. So the list that the model is sent
stays short, and stays the same whichever servers are up.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.models.messages import ToolCall
from core.models.model import ToolSpec
from core.tools.mcp.servers import McpConnection
from core.tools.tool import Tool

MAX_SCHEMAS = 5
MAX_NAMES = 300
USE_TOOL = ToolSpec(
    "use_tool",
    "Call a tool from find_tools.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name", "arguments"],
    },
)


@dataclass(frozen=True)
class TurnTools:
    builtin: Mapping[str, Tool]  # the built-in ones
    deferred: Sequence[str]
    servers: Sequence[McpConnection]
    withheld: Sequence[str]
    find_tools: Tool  # calls `search`

    @cached_property
    def specs(self) -> list[ToolSpec]:
        specs = [tool.spec for name, tool in self.builtin.items() if name not in self.deferred]
        if more := [*self.deferred, *(f"MCP server {server.name}" for server in self.servers)]:
            description = f"{self.find_tools.spec.description} You also have: {', '.join(more)}."
            specs += [replace(self.find_tools.spec, description=description), USE_TOOL]
        return specs

    def get_nowait(self, name: str) -> Tool | None:
        """Without waiting for a server."""
        if name == self.find_tools.name:
            return self.find_tools
        served = (server.tools[name] for server in self.servers if name in server.tools and name not in self.withheld)
        return self.builtin.get(name) or next(served, None)

    async def get(self, name: str) -> Tool:
        if name == USE_TOOL.name:
            raise UserError("use_tool takes a tool's name, and its arguments as an object.")
        for server in self.servers:
            if name.startswith(server.prefix) and not self.get_nowait(name):
                await server.ensure_connected()
        if found := self.get_nowait(name):
            return found
        raise UserError("There is no tool named {name}.", name=name)

    async def search(self, query: str) -> str:
        """Only a server that the query names is waited for."""
        query, notes = query.lower(), []
        for server in self.servers:
            server.start()
        for server in self.servers:
            if server.name.lower() in query or server.prefix.lower() in query:
                await server.try_connect()
            if not server.tools:
                notes.append(f"MCP server {server.name}: {server.status}.")
        tools = [self.builtin[name] for name in self.deferred]
        tools += [tool for server in self.servers for name, tool in server.tools.items() if name not in self.withheld]
        words = set(re.findall(r"[\w-]+", query))
        scores = {tool.name: _score(tool, words) for tool in tools}
        found = sorted((tool for tool in tools if scores[tool.name]), key=lambda tool: -scores[tool.name])
        count = sum(tool.name.lower() in words for tool in found) or MAX_SCHEMAS
        if others := (found[count:] if found else tools)[:MAX_NAMES]:
            notes.insert(0, f"{'Also' if found else 'No match. There are'}: {', '.join(tool.name for tool in others)}")
        return "\n".join([*map(format_schema, found[:count]), *notes]) or "No match."


def format_schema(tool: Tool) -> str:
    return json.dumps(vars(tool.spec), ensure_ascii=False, separators=(",", ":"))


def unwrap_call(call: ToolCall) -> ToolCall:
    """The call inside a well-formed `use_tool` call. Any other is returned as it is."""
    given = parse_json_object(call.arguments) if call.name == USE_TOOL.name else None
    if not (given and isinstance(given.get("name"), str) and given.keys() <= {"name", "arguments"}):
        return call
    arguments = given.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call.id, given["name"], text)


def _score(tool: Tool, words: set[str]) -> int:
    name, description = tool.name.lower(), tool.spec.description.lower()
    return sum(100 * (word == name) + 3 * (word in name) + (word in description) for word in words)
