"""Every tool there is, and which of them a turn gets."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from core.discovery import defined_in, modules_in
from core.services import Services
from core.tools import selection
from core.tools.kit import Kit
from core.tools.mcp.servers import Servers
from core.tools.tool import Effect, Tool, ToolContext, tool

if TYPE_CHECKING:
    from core.agent.turn import Turn


class Toolbox:
    def __init__(self, services: Services) -> None:
        self.mcp = Servers(services)
        self.tools: dict[str, Tool] = {}
        self._unread = modules_in(services.tool_package)

    def toolsets(self, turn: Turn) -> frozenset[str]:
        """A child or a job that is given these, or some of them, gets no more than this turn has."""
        return selection.of_turn(turn)

    async def kit(self, turn: Turn) -> Kit:
        while self._unread:  # one at a time: together they would hold up the event loop
            self.tools |= _load_built_in_tools(self._unread[0])
            del self._unread[0]
            await asyncio.sleep(0)
        toolsets, granted, work = self.toolsets(turn), selection.granted(turn), turn.work
        plugin_tools = {each.name: each for module in turn.profile.plugins.tools for each in defined_in(module, Tool)}
        tools = {
            name: each
            for name, each in (self.tools | plugin_tools).items()
            if (each.toolset in toolsets or toolsets.intersection(each.also_in))
            and (each.toolset in granted or not each.guarded)
            and name not in work.withheld
            and (each.offered is None or each.offered(turn))
        }
        self.mcp.drop(turn.profile)
        rare = [name for name, each in tools.items() if each.rare and each.toolset not in work.extra_toolsets]
        names = sorted(name.removeprefix(selection.MCP) for name in selection.mcp_toolsets(toolsets))
        return Kit(tools, rare, [self.mcp.get(turn.profile, name) for name in names], work.withheld, find_tools)

    async def close(self) -> None:
        await self.mcp.close()


def _load_built_in_tools(module: str) -> dict[str, Tool]:
    tools = {each.name: each for each in defined_in(module, Tool)}
    for each in tools.values():
        if each.toolset not in selection.BUILT_IN:
            raise ValueError(f"{each.name} would never be offered: add its toolset {each.toolset} to BUILT_IN")
    return tools


@tool(toolset="", effect=Effect.READ_ONLY)
async def find_tools(ctx: ToolContext, query: str) -> str:
    """Get the schemas of more tools, by name or keyword."""
    return await (await ctx.turn.services.get(Toolbox).kit(ctx.turn)).search(query)
