"""The tools that one execution can use.

Deferred tools and MCP tools are reached through `find_tools` and `use_tool`. This keeps the list that is sent to the
model short, and the same whichever servers are connected.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.models.messages import ToolCall
from core.models.model import ToolSpec
from core.tools.mcp.servers import McpConnection
from core.tools.tool import Tool, ToolListing

MAX_SCHEMAS = 5
MAX_NAMES = 300
MIN_FAMILY_SIZE = 5  # this many deferred tools with one prefix are listed as `prefix_*`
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
    """The tools selected for an execution, with lookup and search."""

    builtin: Mapping[str, ToolListing]  # built-in and plugin tools, by name
    deferred: Sequence[str]
    shortened: Sequence[str]  # sent without their rare options
    servers: Sequence[McpConnection]
    withheld: Sequence[str]
    find_tools: Tool  # calls `search`

    @cached_property
    def specs(self) -> list[ToolSpec]:
        """The tool definitions to send to the model."""
        sent = (tool for name, tool in self.builtin.items() if name not in self.deferred)
        specs = [tool.short_spec if tool.name in self.shortened else tool.spec for tool in sent]
        more = [*_list_by_family(self.deferred), *(f"MCP server {server.name}" for server in self.servers)]
        if more or self.shortened:
            description = self.find_tools.spec.description + (f" You also have: {', '.join(more)}." if more else "")
            specs += [replace(self.find_tools.spec, description=description), USE_TOOL]
        return specs

    async def get_known(self, name: str) -> Tool | None:
        """Return the named tool if it is known now, without waiting for an MCP server."""
        if name == self.find_tools.name:
            return self.find_tools
        if name in self.builtin:
            return await self.builtin[name].load()
        mcp_tools = (
            server.tools[name] for server in self.servers if name in server.tools and name not in self.withheld
        )
        return next(mcp_tools, None)

    async def get(self, name: str) -> Tool:
        """Return the named tool, connecting to its MCP server if necessary. Raises `UserError` if there is none."""
        if name == USE_TOOL.name:
            raise UserError("use_tool takes a tool's name, and its arguments as an object.")
        for server in self.servers:
            if name.startswith(server.prefix) and not await self.get_known(name):
                await server.ensure_connected()
        if found := await self.get_known(name):
            return found
        raise UserError("There is no tool named {name}.", name=name)

    async def search(self, query: str) -> str:
        """Return the schemas of the deferred and MCP tools that best match the query, and the names of others.

        It waits only for servers that the query names.
        """
        query, notes = query.lower(), []
        for server in self.servers:
            server.start()
        for server in self.servers:
            if server.name.lower() in query or server.prefix.lower() in query:
                await server.try_connect()
                if server.tools and server.instructions:
                    notes.append(f"MCP server {server.name} says: {server.instructions}")
            if server.needs_sign_in and not server.tools:
                notes.append(f"MCP server {server.name}: {server.sign_in_hint}")
            elif not server.tools:
                notes.append(f"MCP server {server.name}: {server.status}.")
        tools = [self.builtin[name].spec for name in (*self.deferred, *self.shortened)]
        for server in self.servers:
            tools += [tool.spec for name, tool in server.tools.items() if name not in self.withheld]
        words = set(re.findall(r"[\w-]+", query))
        scores = {tool.name: _score(tool, words) for tool in tools}
        found = sorted((tool for tool in tools if scores[tool.name]), key=lambda tool: -scores[tool.name])
        exact_matches = sum(tool.name.lower() in words for tool in found)
        count = exact_matches or MAX_SCHEMAS
        heading, others = ("Also", found[count:]) if found else ("No match. There are", tools)
        if others:
            notes.insert(0, f"{heading}: {', '.join(tool.name for tool in others[:MAX_NAMES])}")
        return "\n".join([*map(format_schema, found[:count]), *notes]) or "No match."


def format_schema(spec: ToolSpec) -> str:
    return json.dumps(asdict(spec), ensure_ascii=False, separators=(",", ":"))


def unwrap_call(call: ToolCall) -> ToolCall:
    """Return the call inside a well-formed `use_tool` call. Any other call is returned unchanged."""
    parsed = parse_json_object(call.arguments) if call.name == USE_TOOL.name else None
    if not (parsed and isinstance(parsed.get("name"), str) and parsed.keys() <= {"name", "arguments"}):
        return call
    arguments = parsed.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return replace(call, name=parsed["name"], arguments=text)


def _list_by_family(names: Sequence[str]) -> list[str]:
    families = {name: f"{name.partition('_')[0]}_*" for name in names}
    sizes = Counter(families.values())
    listed = (family if sizes[family] >= MIN_FAMILY_SIZE else name for name, family in families.items())
    return list(dict.fromkeys(listed))


def _score(tool: ToolSpec, words: set[str]) -> int:
    """Score a tool: each word earns 100 for being its name, 3 for being in its name and 1 for its description."""
    name, description = tool.name.lower(), tool.description.lower()
    return sum(100 * (word == name) + 3 * (word in name) + (word in description) for word in words)
