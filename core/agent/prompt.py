"""What the model is sent."""

from core.agent.transcript import Started
from core.agent.turn import Turn
from core.models.model import Request
from core.tools.kit import Kit

_IDENTITY = "You are Talaria, an assistant in a team's chat. Be direct and brief. Use your tools rather than guess."


def request(turn: Turn, kit: Kit) -> Request:
    system = "\n\n".join(filter(None, (_IDENTITY, turn.profile.settings.agent.system_prompt, turn.work.instructions)))
    messages = [entry for entry in turn.entries if not isinstance(entry, Started)]
    return Request(turn.payer, system, messages, kit.specs)
