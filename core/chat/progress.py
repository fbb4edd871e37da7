"""A run's tool calls, as one short message."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from core.base.loose_json import parse_json_object
from core.base.secrets import Secrets
from core.base.text import Phrase, Text, code, lines, plain_text, truncate_line
from core.models.messages import Assistant, ToolCall, ToolResult
from core.runs.run import Run
from core.storage import records
from core.storage.sqlite import Tx
from core.tools.turn_tools import unwrap_call

if TYPE_CHECKING:
    from core.settings.chat import Display

HIDDEN_MODES = ("off", "log")
MAX_CHARACTERS = 1600  # fits one message on every platform; older calls make way


@dataclass(frozen=True)
class CallStatus:
    call: ToolCall
    failed: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return parse_json_object(self.call.arguments) or {}


def finished_calls(entries: Sequence[object], answers: int) -> list[CallStatus]:
    """The calls that have ended, of the last so many answers."""
    steps, failed = list[CallStatus](), dict[str, bool]()
    for entry in reversed(entries):
        if not answers:
            break
        if isinstance(entry, ToolResult):
            failed[entry.call_id] = entry.failed
        elif isinstance(entry, Assistant) and entry.calls:
            steps += (
                CallStatus(unwrap_call(call), failed.pop(call.id))
                for call in reversed(entry.calls)
                if call.id in failed
            )
        answers -= isinstance(entry, Assistant)
    return steps[::-1]


def load_finished_calls(tx: Tx, run: Run) -> list[CallStatus]:
    """A result's text can be large and is not needed, so it stays in the database."""
    query = """
        SELECT kind, json_replace(body, '$.text', '') FROM entries
        WHERE session = ? AND active = 1 AND run = ? AND kind IN ('assistant', 'result') ORDER BY id
    """
    found = tx.all(query, run.session, run.id)
    entries = [
        records.load(Assistant, body) if kind == "assistant" else records.load(ToolResult, body) for kind, body in found
    ]
    return finished_calls(entries, len(entries))


def render(steps: Sequence[CallStatus], display: Display, secrets: Secrets) -> Text:
    if display.tool_progress in HIDDEN_MODES:
        return ""
    if display.tool_progress == "new":
        steps = [next(same) for _, same in itertools.groupby(steps, lambda step: step.call.name)]
    shown, room = list[Text](), MAX_CHARACTERS
    for step in reversed(steps):
        line = _render_call(step, display, secrets)
        if (room := room - len(plain_text(line)) - 3) < 0 and shown:
            shown.append(Phrase("Earlier calls: {count}", count=len(steps) - len(shown)))
            break
        shown.append(line)
    return lines(*reversed(shown))


def format_for_log(call: ToolCall, display: Display, secrets: Secrets) -> str:
    return f"{call.name} {_preview_arguments(CallStatus(call), display, secrets)}"


def format_duration(seconds: float) -> Text:
    if seconds < 60:
        return Phrase("{seconds} s", seconds=f"{seconds:.1f}")
    return Phrase("{minutes} min {seconds} s", minutes=int(seconds // 60), seconds=int(seconds % 60))


def _render_call(step: CallStatus, display: Display, secrets: Secrets) -> Text:
    gist = _preview_arguments(step, display, secrets)
    return "✗ " if step.failed else "› ", step.call.name[:64], (" ", code(gist)) if gist else ""


def _preview_arguments(step: CallStatus, display: Display, secrets: Secrets) -> str:
    """Masked before it is cut, or the start of a secret would show."""
    arguments, most = step.arguments, min(display.tool_preview_length or MAX_CHARACTERS, MAX_CHARACTERS)
    if display.tool_progress == "verbose":
        text, most = json.dumps(arguments, ensure_ascii=False), MAX_CHARACTERS
    else:
        text = next((value for value in (arguments.get("path"), *arguments.values()) if isinstance(value, str)), "")
    return truncate_line(secrets.mask(text)[: 4 * most].encode(errors="replace").decode(), most)
