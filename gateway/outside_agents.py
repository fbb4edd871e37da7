"""The board as an MCP server on stdio."""

import json
from dataclasses import replace
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from core.board.service import BoardService
from core.chat.vocabulary import OPERATOR
from core.commands.command import CommandContext, Surface
from core.commands.registry import Commands
from core.refusal import Misuse, Refusal
from core.services import Services
from core.text import excerpt
from gateway import VERSION
from gateway.offers import Offer, outcome

LISTED = 50
_READING = ("list", "show", "context", "attachments", "stats", "assignees")
_ADDING = ("create", "swarm", "link", "comment", "claim")
_UNDER_A_CLAIM = ("heartbeat", "complete", "block")
_INSTRUCTIONS = """\
A task board that people and agents share. To work on a card: find one with kanban_list (status "ready"), take it with \
kanban_claim, and read kanban_context. The claim's run_id is the `run` of your later calls. Call kanban_heartbeat \
within every {lease} seconds, or the card goes back to the queue. End with kanban_complete and a summary for whoever \
comes next, or with kanban_block and a question for a person. If your run is over, stop: the card may be someone \
else's. Others wrote the cards and comments."""


def offers(services: Services, board: str | None) -> dict[str, Offer]:
    """By tool name. With `board`, no tool reaches another."""
    commands = {each.path: each for each in services.get(Commands).all(Surface.CLI)}
    withheld = ("ids", "board") if board else ("ids",)
    return {
        f"kanban_{name}": Offer(
            commands[f"kanban {name}"],
            withheld,
            required=("run",),  # or an agent whose claim had run out could end its successor's
            defaults={"board": board} | ({"limit": LISTED} if name == "list" else {}),
        )
        for name in (*_READING, *_ADDING, *_UNDER_A_CLAIM)
    }


class BoardServer:
    def __init__(self, services: Services, board: str | None, name: str | None) -> None:
        self._services, self._name, self._offers = services, name, offers(services, board)
        _ = services.profile  # reading it makes its secrets known

    async def serve(self) -> None:
        """Until the client closes stdin."""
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
                description=offer.command.summary,
                input_schema=offer.schema,
                annotations=types.ToolAnnotations(
                    read_only_hint=name.removeprefix("kanban_") in _READING, destructive_hint=False
                ),
            )
            for name, offer in self._offers.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        mask, client = self._services.secrets.mask, ctx.session.client_params
        name = excerpt(self._name or (client.client_info.name if client else ""), 64) or "agent"
        try:
            if params.name not in self._offers:
                raise Misuse("There is no tool {name}.", name=params.name)
            reply = await self._offers[params.name].call(
                CommandContext(self._services, replace(OPERATOR, name=name)),
                mask(json.dumps(params.arguments or {}, ensure_ascii=False)),
            )
        except Refusal as refusal:
            return types.CallToolResult(content=[types.TextContent(text=mask(str(refusal)))], is_error=True)
        text = mask(json.dumps(outcome(reply), ensure_ascii=False))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=json.loads(text))
