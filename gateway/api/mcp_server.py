"""Serves the board to outside agents, as an MCP server on stdio."""

import json
from dataclasses import replace
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from core.base.errors import UsageError, UserError
from core.base.text import plain_text, truncate_line
from core.commands.command import CommandContext, Surface
from core.commands.registry import Commands
from core.kanban.service import BoardService
from core.platforms.types import OPERATOR
from core.services import Services
from gateway import VERSION
from gateway.api.json_commands import JsonCommand

DEFAULT_LIST_LIMIT = 50
_READ_COMMANDS = ("list", "show", "context", "attachments", "stats", "assignees")
_CREATE_COMMANDS = ("create", "swarm", "link", "comment", "claim")
_CLAIMED_CARD_COMMANDS = ("heartbeat", "complete", "block")
_INSTRUCTIONS = """\
A task board that people and agents share. To work on a card: find one with kanban_list (status "ready"), take it with \
kanban_claim, and read kanban_context. The claim's run_id is the `run` of your later calls. Call kanban_heartbeat \
within every {lease} seconds, or the card goes back to the queue. End with kanban_complete and a summary for whoever \
comes next, or with kanban_block and a question for a person. If your run is over, stop: the card may be someone \
else's. Others wrote the cards and comments."""


def board_tools(services: Services, board: str | None) -> dict[str, JsonCommand]:
    """Return the commands to offer, by tool name. With `board`, the tools cannot reach any other board."""
    commands = {each.path: each for each in services.get(Commands).all(Surface.CLI)}
    hidden = ("ids", "board") if board else ("ids",)
    return {
        f"kanban_{name}": JsonCommand(
            commands[f"kanban {name}"],
            hidden,
            required=("run",),  # otherwise an agent whose claim had expired could end the next agent's attempt
            defaults={"board": board} | ({"limit": DEFAULT_LIST_LIMIT} if name == "list" else {}),
        )
        for name in (*_READ_COMMANDS, *_CREATE_COMMANDS, *_CLAIMED_CARD_COMMANDS)
    }


class BoardServer:
    """Offers board commands as MCP tools. They run as the operator, under the client's name."""

    def __init__(self, services: Services, board: str | None, name: str | None) -> None:
        self._services, self._name, self._tools = services, name, board_tools(services, board)
        _ = services.profile  # loading the profile registers its secrets for masking

    async def serve(self) -> None:
        """Serve until the client closes stdin."""
        server: Server[Any] = Server(
            "talaria-kanban",
            version=VERSION,
            instructions=_INSTRUCTIONS.format(lease=self._services.get(BoardService).lease_seconds),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=tool.command.summary,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(
                    read_only_hint=name.removeprefix("kanban_") in _READ_COMMANDS, destructive_hint=False
                ),
            )
            for name, tool in self._tools.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        mask, client = self._services.secrets.mask, ctx.session.client_params
        name = truncate_line(self._name or (client.client_info.name if client else ""), 64) or "agent"
        try:
            if params.name not in self._tools:
                raise UsageError("There is no tool {name}.", name=params.name)
            reply = await self._tools[params.name].call(
                CommandContext(self._services, replace(OPERATOR, name=name)),
                mask(json.dumps(params.arguments or {}, ensure_ascii=False)),
            )
        except UserError as error:
            return types.CallToolResult(content=[types.TextContent(text=mask(str(error)))], is_error=True)
        body = {"result": reply.data, "warnings": list(map(plain_text, reply.warnings))}
        text = mask(json.dumps(body, ensure_ascii=False))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=json.loads(text))
