"""Which tools a run gets."""

from core.agent.turn import Turn
from core.discovery import defined_in
from core.services import Services
from core.tools.tool import Tool

_FOR_ADMINS = ("terminal", "code_execution", "messaging")


class Toolbox:
    def __init__(self, services: Services) -> None:
        self._tools = {tool.name: tool for tool in defined_in("core.tools.toolsets", Tool)}

    def offered(self, turn: Turn) -> dict[str, Tool]:
        work = turn.work
        return {
            name: tool
            for name, tool in self._tools.items()
            if (work.toolsets is None or tool.toolset in (*work.toolsets, *work.extra_toolsets))
            and (turn.caller.is_admin or tool.toolset not in _FOR_ADMINS)
            and name not in work.withheld
            and (tool.offered is None or tool.offered(turn))
        }

    async def close(self) -> None:
        pass
