"""Decides whether a risky call may run."""

from core.approvals.risks import Risk
from core.refusal import Refusal
from core.services import Services
from core.tools.tool import ToolContext


class Approvals:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def clear(self, ctx: ToolContext, risk: Risk) -> bool:
        """Return whether an admin approved it, which lifts the sandbox. Raises `Wait` to ask, or a `Refusal`."""
        raise Refusal("This needs an approval.")
