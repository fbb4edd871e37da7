"""Every tool there is, and which of them a turn gets."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from core.base.discovery import find_instances, list_modules
from core.services import Services
from core.tools import selection
from core.tools.mcp.servers import McpConnections
from core.tools.tool import Effect, Tool, ToolContext, tool
from core.tools.turn_tools import TurnTools

if TYPE_CHECKING:
    from core.runs.execution import Execution


class ToolRegistry:
    def __init__(self, services: Services) -> None:
        self.mcp = McpConnections(services)
        self.tools: dict[str, Tool] = {}
        self._unloaded_modules = list_modules(services.tool_package)

    def toolsets(self, execution: Execution) -> frozenset[str]:
        """A child or a job that is given these, or some of them, gets no more than this turn has."""
        return selection.toolsets_for_execution(execution)

    async def tools_for(self, execution: Execution) -> TurnTools:
        while self._unloaded_modules:  # one at a time: together they would hold up the event loop
            self.tools |= _load_built_in_tools(self._unloaded_modules[0])
            del self._unloaded_modules[0]
            await asyncio.sleep(0)
        toolsets, granted, spec = self.toolsets(execution), selection.toolsets_for_role(execution), execution.spec
        plugin_tools = {
            each.name: each for module in execution.profile.plugins.tools for each in find_instances(module, Tool)
        }
        tools = {
            name: each
            for name, each in (self.tools | plugin_tools).items()
            if (each.toolset in toolsets or toolsets.intersection(each.also_in))
            and (each.toolset in granted or not each.restricted)
            and name not in spec.withheld
            and (each.available_if is None or each.available_if(execution))
        }
        self.mcp.disconnect_stale(execution.profile)
        rare = [name for name, each in tools.items() if each.deferred and each.toolset not in spec.extra_toolsets]
        names = sorted(name.removeprefix(selection.MCP_PREFIX) for name in selection.mcp_toolsets(toolsets))
        return TurnTools(
            tools, rare, [self.mcp.get(execution.profile, name) for name in names], spec.withheld, find_tools
        )

    async def close(self) -> None:
        await self.mcp.close()


def _load_built_in_tools(module: str) -> dict[str, Tool]:
    tools = {each.name: each for each in find_instances(module, Tool)}
    for each in tools.values():
        if each.toolset not in selection.BUILT_IN:
            raise ValueError(f"{each.name} would never be offered: add its toolset {each.toolset} to BUILT_IN")
    return tools


@tool(toolset="", effect=Effect.READ_ONLY)
async def find_tools(ctx: ToolContext, query: str) -> str:
    """Get the schemas of more tools, by name or keyword."""
    return await (await ctx.execution.services.get(ToolRegistry).tools_for(ctx.execution)).search(query)
