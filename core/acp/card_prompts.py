"""What an agent is told about its card, and how its last message ends the card. It has none of the board's tools."""

import json
import os
import re

from core.agent.prompt_context import load_skills
from core.kanban.cards.card import Card
from core.kanban.dispatch.launch import WORKER_INSTRUCTIONS
from core.models.messages import ToolCall
from core.runs.execution import Execution

_INSTRUCTIONS = """\
You are working on a card from a kanban board, in the current directory. Nobody is watching.
Your last message ends the card, so make it a summary that stands alone: the person who asked and the next workers \
read only that. To hand over a file with it, add a line `FILE: path`.
If you cannot go on without a person, start your last message with `BLOCKED:` and put your question there."""
_VERIFIER = "This card is a check. Only if the work passes, put the line `VERDICT: PASS` in your last message."
RESUMED = (
    "You have worked on this card before, and here it is as it now stands. Carry on, and see to any new comments. "
    "If your last action was cut off, it may or may not have happened: check before you repeat it."
)
RESTARTED = (
    "An earlier session worked on this card in this directory, and may have been cut off. "
    "Check what it has done before you repeat anything."
)
REMINDER = "The card is still open. Go on, and end with your summary, or with `BLOCKED:` and what you need."

# Models often put a marker in bold or in backticks.
_BLOCKED = re.compile(r"^[*_`# ]{0,5}BLOCKED[*_`]{0,3}:[*_`]{0,3} ?", re.MULTILINE)
_PASSED = re.compile(r"^[*_`# ]{0,5}VERDICT[*_`: ]{1,7}PASS[*_`. ]{0,4}$", re.MULTILINE)
_FILE = re.compile(r"^`?FILE: `?([^`\n]+)`?$", re.MULTILINE)


async def briefing(execution: Execution, card: Card) -> str:
    """Return the instructions, the card's skills and the card."""
    spec = execution.spec
    parts = (
        _INSTRUCTIONS,
        _VERIFIER if card.gated else "",
        execution.profile.settings.agent.system_prompt,
        spec.instructions.replace(WORKER_INSTRUCTIONS, "").strip(),
        await load_skills(execution),
        spec.prompt.text,
    )
    return execution.services.secrets.mask("\n\n".join(filter(None, parts)))


def ending_call(card: Card, message: str) -> ToolCall:
    """Return the call of the board's tool that an agent's last message stands for."""
    call_id = f"call_{os.urandom(8).hex()}"
    if _BLOCKED.search(message):
        return ToolCall(call_id, "kanban_block", json.dumps({"reason": _BLOCKED.sub("", message)}))
    arguments = {
        "summary": _FILE.sub("", message).strip() or message,
        "artifacts": [path.strip() for path in _FILE.findall(message)],
        "metadata": {"gate": "pass" if _PASSED.search(message) else "fail"} if card.gated else None,
    }
    return ToolCall(call_id, "kanban_complete", json.dumps(arguments))
