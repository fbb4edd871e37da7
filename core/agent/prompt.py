"""What the model is sent."""

from collections.abc import Mapping

from core.agent.transcript import Started
from core.agent.turn import Turn
from core.models.model import Request
from core.tools.tool import Tool

_IDENTITY = "You are Talaria, an assistant in a team's chat. Be direct and brief. Use your tools rather than guess."


def request(turn: Turn, tools: Mapping[str, Tool]) -> Request:
    system = "\n\n".join(filter(None, (_IDENTITY, turn.profile.settings.agent.system_prompt, turn.work.instructions)))
    messages = [entry for entry in turn.entries if not isinstance(entry, Started)]
    return Request(turn.payer, system, messages, [tool.spec for tool in tools.values()])
