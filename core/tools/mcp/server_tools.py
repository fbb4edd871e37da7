"""Offers what an MCP server has as tools: its own, and four more for its resources and prompts."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any

from mcp import Client, MCPError, types

from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.models.model import ToolSpec
from core.tools.arguments import decode_strings
from core.tools.mcp import content, policy
from core.tools.mcp.calls import Calls
from core.tools.mcp.servers import McpConnection, sanitize_name
from core.tools.tool import Effect, Output, Tool, ToolContext
from core.tools.toolset_names import MCP_PREFIX

Request = Callable[[ToolContext, dict[str, Any]], Awaitable[Output]]


@dataclass(frozen=True)
class McpTool(Tool):
    """A tool of an MCP server. The server validates its arguments."""

    server_spec: ToolSpec = field(kw_only=True)

    @property
    def name(self) -> str:
        return self.server_spec.name

    @cached_property
    def spec(self) -> ToolSpec:
        return self.server_spec

    def parse(self, arguments: str) -> dict[str, Any]:
        if (parsed := parse_json_object(arguments)) is not None:
            return {"arguments": decode_strings(parsed, self.spec.parameters)}
        raise UserError("The arguments for {tool} must be a JSON object.", tool=self.name)


async def list_tools(server: McpConnection, client: Client, calls: Calls) -> dict[str, Tool]:
    """Return the tools that the server's filters allow. One of its own wins over an added one with the same name."""
    filters, capabilities = server.settings.tools, client.server_capabilities
    offered = _added_tools(client)
    if capabilities.tools or not offered:
        offered += [
            (tool, partial(_call_tool, client, tool.name))
            async for page in _pages(client.list_tools)
            for tool in page.tools
        ]
    tools: dict[str, Tool] = {}
    for definition, request in offered:
        matches = partial(fnmatchcase, definition.name)
        if any(map(matches, filters.include or "*")) and not any(map(matches, filters.exclude)):
            tool = _wrap(server, calls, definition, request)
            tools[tool.name] = tool
    return tools


def _wrap(server: McpConnection, calls: Calls, definition: types.Tool, request: Request) -> Tool:
    async def call(ctx: ToolContext, arguments: dict[str, Any]) -> Output:
        return await calls.run(ctx, partial(request, ctx, arguments))

    hints = definition.annotations or types.ToolAnnotations()
    risk = policy.risk_of(definition.name, hints.read_only_hint, hints.destructive_hint)
    if server.is_personal:
        risk = policy.personal_risk(server, may_write=risk is not None)
    name = server.prefix + sanitize_name(definition.name)
    return McpTool(
        call,
        MCP_PREFIX + server.name,
        Effect.READ_ONLY if hints.read_only_hint else Effect.UNREPEATABLE,
        risk,
        server_spec=ToolSpec(name, definition.description or "", definition.input_schema),
    )


def _added_tools(client: Client) -> list[tuple[types.Tool, Request]]:
    def define(name: str, description: str, required: str = "", **properties: object) -> types.Tool:
        schema = {"type": "object", "properties": properties, "required": required.split()}
        hints = types.ToolAnnotations(read_only_hint=True)
        return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)

    added: list[tuple[types.Tool, Request]] = []
    text = {"type": "string"}
    if client.server_capabilities.resources:
        added += [
            (define("list_resources", "List the server's resources."), partial(_list_resources, client)),
            (define("read_resource", "Read a resource.", "uri", uri=text), partial(_read_resource, client)),
        ]
    if client.server_capabilities.prompts:
        get_prompt = define("get_prompt", "Get a prompt's text.", "prompt", prompt=text, arguments={"type": "object"})
        added += [
            (define("list_prompts", "List the server's prompts."), partial(_list_prompts, client)),
            (get_prompt, partial(_get_prompt, client)),
        ]
    return added


async def _pages(list_page: Callable[..., Awaitable[Any]]) -> AsyncIterator[Any]:
    cursor = None
    while True:
        yield (page := await list_page(cursor=cursor))
        if not (cursor := page.next_cursor):
            return


async def _call_tool(client: Client, name: str, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    return await content.from_tool_result(ctx, await client.call_tool(name, arguments))


async def _list_resources(client: Client, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    items = [item async for page in _pages(client.list_resources) for item in page.resources]
    try:
        items += [item async for page in _pages(client.list_resource_templates) for item in page.resource_templates]
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:  # many servers have no templates
            raise
    return Output("\n".join(map(content.describe, items)) or "There are no resources.")


async def _read_resource(client: Client, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    return await content.from_parts(ctx, (await client.read_resource(_require(arguments, "uri"))).contents)


async def _list_prompts(client: Client, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    prompts = [prompt async for page in _pages(client.list_prompts) for prompt in page.prompts]
    return Output("\n".join(map(content.describe, prompts)) or "There are no prompts.")


async def _get_prompt(client: Client, ctx: ToolContext, arguments: dict[str, Any]) -> Output:
    if not isinstance(values := arguments.get("arguments") or {}, dict):
        raise UserError("The arguments for {tool} must be a JSON object.", tool="the prompt")
    result = await client.get_prompt(_require(arguments, "prompt"), {key: str(value) for key, value in values.items()})
    parts: list[content.Part] = [result.description] if result.description else []
    for message in result.messages:
        parts += [f"[{message.role}]", message.content]
    return await content.from_parts(ctx, parts)


def _require(arguments: dict[str, Any], name: str) -> str:
    if not isinstance(value := arguments.get(name), str):
        raise UserError("Give {name} as a string.", name=name)
    return value
