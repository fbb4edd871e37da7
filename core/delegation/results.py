"""What a parent learns of a subagent that has ended."""

from __future__ import annotations

import logging
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from core.delegation.batches import ChildStatus
from core.models import tokens
from core.models.messages import Assistant, ToolResult, Usage, User
from core.refusal import Refusal
from core.runs.run import NOTHING_TO_SUM_UP, Ending, Outcome, Run
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals
from core.text import Phrase, plain

if TYPE_CHECKING:
    from core.agent.turn import Turn

log = logging.getLogger(__name__)

LEAST_ROOM = 2000
TIMED_OUT = Ending(Outcome.FAILED, cause=Phrase("It timed out."))
ORPHANED = Ending(Outcome.FAILED, cause=Phrase("The process that was running it has exited."))


def room_for_each(turn: Turn, count: int) -> int:
    """Characters for each summary: together they take no more than half of the parent's free context."""
    used = sum(tokens.in_message(each) for each in turn.entries if isinstance(each, User | Assistant | ToolResult))
    share = (turn.model.context_length - used) * tokens.BYTES_PER_TOKEN // (2 * count)
    return min(turn.profile.settings.delegation.max_summary_chars, max(share, LEAST_ROOM))


def describe(services: Services, tx: Tx, run: Run, ending: Ending, room: int) -> dict[str, Any]:
    stored = tx.all("SELECT kind, body, at FROM entries WHERE session = ? AND NOT copied ORDER BY id", run.session)
    answers = [records.load(Assistant, body) for kind, body, _ in stored if kind == "assistant"]
    calls = [records.load(ToolResult, body) for kind, body, _ in stored if kind == "result"]
    usage = sum((answer.usage for answer in answers), Usage())
    summary = services.secrets.mask(ending.answer.text).strip() if ending.answer else ""
    status, reason = _status(ending, summary)
    return {
        "status": status,
        "summary": summary if len(summary) <= room else _cut(services, tx, run, summary, room),
        **({"error": services.secrets.mask(plain(ending.cause))} if ending.cause else {}),
        "exit_reason": reason,
        "api_calls": len(answers),
        "duration_seconds": round(time.time() - stored[0]["at"], 2) if stored else 0,
        "model": next((answer.model for answer in reversed(answers) if answer.model), ""),
        "tokens": {"input": usage.input, "output": usage.output},
        "tool_trace": [
            {"tool": name, "status": "error" if failed else "ok", "calls": count}
            for (name, failed), count in Counter((call.name, call.failed) for call in calls).items()
        ],
    }


def _status(ending: Ending, summary: str) -> tuple[ChildStatus, str]:
    if ending.answer:
        reason = "max_iterations" if ending.outcome is Outcome.OUT_OF_STEPS else "completed"
        return ChildStatus.FAILED if summary in ("", NOTHING_TO_SUM_UP) else ChildStatus.COMPLETED, reason
    if ending is TIMED_OUT:
        return ChildStatus.TIMEOUT, "timeout"
    if ending is ORPHANED or ending.outcome is Outcome.STOPPED:
        return ChildStatus.INTERRUPTED, "interrupted"
    return ChildStatus.ERROR, "error"


def _cut(services: Services, tx: Tx, run: Run, summary: str, room: int) -> str:
    from core.tools.overflow import FOLDER

    path, head = f"{FOLDER}/subagent-{run.id}.txt", room * 3 // 4

    async def keep() -> None:
        profile = services.profiles.get(run.work.profile or services.home.profile)
        try:
            files = await services.get(Terminals).files(profile, run.work.caller, run.work.workspace)
            await files.write(path, summary.encode(errors="replace"))
            await files.write(f"{FOLDER}/.gitignore", b"*\n")
        except Refusal as refusal:
            log.warning("The whole summary of run %d was not saved: %s", run.id, refusal)

    tx.after_commit(lambda: services.tasks.start(keep()))
    note = f"[{len(summary) - room} characters left out. The whole is in the workspace, in {path}]"
    return f"{summary[:head]}\n{note}\n{summary[head - room :]}"
