"""Renders a run's tool calls as one short progress message."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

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

HIDDEN_MODES = ("off", "log")  # the values of `display.tool_progress` that show nothing in the chat
MAX_CHARACTERS = 1600  # fits one message on every platform; older calls are left out


class CallStatus(NamedTuple):
    """A tool call, and whether it has failed."""

    call: ToolCall
    failed: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return parse_json_object(self.call.arguments) or {}


def finished_calls(entries: Sequence[object], answers: int) -> list[CallStatus]:
    """Return, oldest first, the calls of the last `answers` model answers that have a result."""
    calls: list[CallStatus] = []
    failed_by_call_id: dict[str, bool] = {}
    for entry in reversed(entries):
        if not answers:
            break
        if isinstance(entry, ToolResult):
            failed_by_call_id[entry.call_id] = entry.failed
        elif isinstance(entry, Assistant):
            answers -= 1
            for call in reversed(entry.calls):
                if call.id in failed_by_call_id:
                    calls.append(CallStatus(unwrap_call(call), failed_by_call_id.pop(call.id)))
    return calls[::-1]


def load_finished_calls(tx: Tx, run: Run) -> list[CallStatus]:
    """Load a run's calls that have a result. The results' text can be large and is not needed, so it is not read."""
    query = """
        SELECT kind, json_replace(body, '$.text', '') FROM entries
        WHERE session = ? AND active = 1 AND run = ? AND kind IN ('assistant', 'result') ORDER BY id
    """
    found = tx.all(query, run.session, run.id)
    entries = [
        records.load(Assistant, body) if kind == "assistant" else records.load(ToolResult, body) for kind, body in found
    ]
    return finished_calls(entries, len(entries))


def render(calls: Sequence[CallStatus], display: Display, secrets: Secrets) -> Text:
    """Return a line for each call. If they do not all fit, the oldest are replaced by their count."""
    if display.tool_progress in HIDDEN_MODES:
        return ""
    if display.tool_progress == "new":  # only the first of several calls in a row to one tool
        calls = [next(group) for _, group in itertools.groupby(calls, lambda status: status.call.name)]
    shown: list[Text] = []
    characters_left = MAX_CHARACTERS
    for status in reversed(calls):
        line = _render_call(status, display, secrets)
        characters_left -= len(plain_text(line)) + 3  # a line break and two backticks
        if characters_left < 0 and shown:
            shown.append(Phrase("Earlier calls: {count}", count=len(calls) - len(shown)))
            break
        shown.append(line)
    return lines(*reversed(shown))


def format_for_log(call: ToolCall, display: Display, secrets: Secrets) -> str:
    return f"{call.name} {_preview_arguments(CallStatus(call), display, secrets)}"


def format_duration(seconds: float) -> Text:
    if seconds < 60:
        return Phrase("{seconds} s", seconds=f"{seconds:.1f}")
    return Phrase("{minutes} min {seconds} s", minutes=int(seconds // 60), seconds=int(seconds % 60))


def _render_call(status: CallStatus, display: Display, secrets: Secrets) -> Text:
    mark = "✗ " if status.failed else "› "
    preview = _preview_arguments(status, display, secrets)
    return mark, status.call.name[:64], (" ", code(preview)) if preview else ""


def _preview_arguments(status: CallStatus, display: Display, secrets: Secrets) -> str:
    """Return a call's arguments as one short line: all of them in verbose mode, else the path or the first string."""
    arguments = status.arguments
    if display.tool_progress == "verbose":
        text, limit = json.dumps(arguments, ensure_ascii=False), MAX_CHARACTERS
    else:
        text = next((value for value in (arguments.get("path"), *arguments.values()) if isinstance(value, str)), "")
        limit = min(display.tool_preview_length or MAX_CHARACTERS, MAX_CHARACTERS)
    # Mask before truncating, or the start of a secret could show. Encoding replaces any lone surrogates.
    masked = secrets.mask(text)[: 4 * limit]
    return truncate_line(masked.encode(errors="replace").decode(), limit)
