"""Lists the built-in and plugin tools, and selects those that an execution may use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.base.discovery import find_instances
from core.services import Services
from core.tools import selection, toolset_names
from core.tools.index import read_index
from core.tools.mcp.servers import McpConnections
from core.tools.mcp.sign_in_tool import mcp_sign_in
from core.tools.tool import Effect, Tool, ToolContext, tool
from core.tools.turn_tools import TurnTools

if TYPE_CHECKING:
    from core.runs.execution import Execution


class ToolRegistry:
    """Holds the listings of the built-in tools, and the MCP connections."""

    def __init__(self, services: Services) -> None:
        self.mcp = services.get(McpConnections)
        self.tools = read_index(services.tool_index)

    def toolsets(self, execution: Execution) -> frozenset[str]:
        """Return the execution's toolsets. A subagent or job that is limited to these gains no extra access."""
        return selection.toolsets_for_execution(execution)

    async def tools_for(self, execution: Execution) -> TurnTools:
        """Return the tools that the execution's platform, caller and run allow."""
        toolsets, granted, spec = self.toolsets(execution), selection.toolsets_for_role(execution), execution.spec
        plugin_tools = {
            candidate.name: candidate.listing
            for module in execution.profile.plugins.tools
            for candidate in find_instances(module, Tool)
        }
        tools = {
            name: candidate
            for name, candidate in (self.tools | plugin_tools).items()
            if (candidate.toolset in toolsets or toolsets.intersection(candidate.also_in))
            and (candidate.toolset in granted or not candidate.restricted)
            and name not in spec.withheld
            and (candidate.available_if is None or candidate.available_if(execution))
        }
        self.mcp.disconnect_stale(execution.profile)
        names = sorted(name.removeprefix(toolset_names.MCP_PREFIX) for name in toolset_names.mcp_toolsets(toolsets))
        servers = [
            await self.mcp.get_for(execution.profile, name, execution.caller.id, execution.audience) for name in names
        ]
        if any(server.settings.uses_oauth for server in servers):
            tools[mcp_sign_in.name] = mcp_sign_in.listing
        # The toolsets that a run was given for its work, such as a worker's board, are sent whole.
        optional = [candidate for candidate in tools.values() if candidate.toolset not in spec.extra_toolsets]
        deferred = [candidate.name for candidate in optional if candidate.is_deferred_in(execution)]
        shortened = [each.name for each in optional if each.rare_options and each.name not in deferred]
        return TurnTools(tools, deferred, shortened, servers, spec.withheld, find_tools)


@tool(toolset="", effect=Effect.READ_ONLY)
async def find_tools(ctx: ToolContext, query: str) -> str:
    """Get the schemas of more tools, by name or keyword."""
    tools = await ctx.execution.services.get(ToolRegistry).tools_for(ctx.execution)
    return await tools.search(query)
