"""A run's tool calls, as one short message."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from core.loose_json import object_in
from core.models.messages import Assistant, ToolCall, ToolResult
from core.runs.run import Run
from core.secrets import Secrets
from core.storage import records
from core.storage.sqlite import Tx
from core.text import Phrase, Text, code, excerpt, lines, plain
from core.tools.kit import unwrapped

if TYPE_CHECKING:
    from core.settings.chat import Display

UNSEEN = ("off", "log")
CHARACTERS = 1600  # fits one message on every platform; older calls make way


@dataclass(frozen=True)
class Step:
    call: ToolCall
    failed: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return object_in(self.call.arguments) or {}


def steps_among(entries: Sequence[object], answers: int) -> list[Step]:
    """The calls that have ended, of the last so many answers."""
    steps, failed = list[Step](), dict[str, bool]()
    for entry in reversed(entries):
        if not answers:
            break
        if isinstance(entry, ToolResult):
            failed[entry.call_id] = entry.failed
        elif isinstance(entry, Assistant) and entry.calls:
            steps += (Step(unwrapped(call), failed.pop(call.id)) for call in reversed(entry.calls) if call.id in failed)
        answers -= isinstance(entry, Assistant)
    return steps[::-1]


def steps_of(tx: Tx, run: Run) -> list[Step]:
    """A result's text can be large and is not needed, so it stays in the database."""
    query = """
        SELECT kind, json_replace(body, '$.text', '') FROM entries
        WHERE session = ? AND active = 1 AND run = ? AND kind IN ('assistant', 'result') ORDER BY id
    """
    found = tx.all(query, run.session, run.id)
    entries = [
        records.load(Assistant, body) if kind == "assistant" else records.load(ToolResult, body) for kind, body in found
    ]
    return steps_among(entries, len(entries))


def drawn(steps: Sequence[Step], display: Display, secrets: Secrets) -> Text:
    if display.tool_progress in UNSEEN:
        return ""
    if display.tool_progress == "new":
        steps = [next(same) for _, same in itertools.groupby(steps, lambda step: step.call.name)]
    shown, room = list[Text](), CHARACTERS
    for step in reversed(steps):
        line = _line(step, display, secrets)
        if (room := room - len(plain(line)) - 3) < 0 and shown:
            shown.append(Phrase("Earlier calls: {count}", count=len(steps) - len(shown)))
            break
        shown.append(line)
    return lines(*reversed(shown))


def logged(call: ToolCall, display: Display, secrets: Secrets) -> str:
    return f"{call.name} {_gist(Step(call), display, secrets)}"


def duration(seconds: float) -> Text:
    if seconds < 60:
        return Phrase("{seconds} s", seconds=f"{seconds:.1f}")
    return Phrase("{minutes} min {seconds} s", minutes=int(seconds // 60), seconds=int(seconds % 60))


def _line(step: Step, display: Display, secrets: Secrets) -> Text:
    gist = _gist(step, display, secrets)
    return "✗ " if step.failed else "› ", step.call.name[:64], (" ", code(gist)) if gist else ""


def _gist(step: Step, display: Display, secrets: Secrets) -> str:
    """Masked before it is cut, or the start of a secret would show."""
    arguments, most = step.arguments, min(display.tool_preview_length or CHARACTERS, CHARACTERS)
    if display.tool_progress == "verbose":
        text, most = json.dumps(arguments, ensure_ascii=False), CHARACTERS
    else:
        text = next((value for value in (arguments.get("path"), *arguments.values()) if isinstance(value, str)), "")
    return excerpt(secrets.mask(text)[: 4 * most].encode(errors="replace").decode(), most)
