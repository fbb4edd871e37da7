"""Builds the result that a parent receives for each subagent that has ended."""

from __future__ import annotations

import logging
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from core.base.errors import UserError
from core.base.text import Phrase, plain_text, shorten
from core.delegation.batches import ChildStatus
from core.models import tokens
from core.models.messages import Assistant, ToolResult, Usage, User
from core.runs.choices import profile_of
from core.runs.run import OUT_OF_STEPS_ANSWER, Outcome, Run, RunResult
from core.services import Services
from core.sessions import sessions
from core.storage import records
from core.storage.sqlite import Tx
from core.terminals import stored_files
from core.terminals.workspaces import output_folder

if TYPE_CHECKING:
    from core.runs.execution import Execution

log = logging.getLogger(__name__)

MIN_SUMMARY_LENGTH = 2000
TIMED_OUT = RunResult(Outcome.FAILED, cause=Phrase("It timed out."))
ORPHANED = RunResult(Outcome.FAILED, cause=Phrase("The process that was running it has exited."))


def summary_limit(execution: Execution, count: int) -> int:
    """Return the length limit for each of `count` summaries.

    Together they get at most half of the parent's free context.
    """
    used = sum(
        tokens.estimate_message(each) for each in execution.entries if isinstance(each, User | Assistant | ToolResult)
    )
    share = (execution.model.context_length - used) * tokens.BYTES_PER_TOKEN // (2 * count)
    return min(execution.profile.settings.delegation.max_summary_chars, max(share, MIN_SUMMARY_LENGTH))


def describe(services: Services, tx: Tx, run: Run, result: RunResult, max_length: int) -> dict[str, Any]:
    """Return a subagent's status, summary and usage. A summary longer than `max_length` is truncated."""
    stored = tx.all("SELECT kind, body, at FROM entries WHERE session = ? AND NOT copied ORDER BY id", run.session)
    answers = [records.load(Assistant, body) for kind, body, _ in stored if kind == "assistant"]
    calls = [records.load(ToolResult, body) for kind, body, _ in stored if kind == "result"]
    usage = sum((answer.usage for answer in answers), Usage())
    summary = services.secrets.mask(result.answer.text).strip() if result.answer else ""
    status, reason = _status(result, summary)
    return {
        "status": status,
        "summary": summary
        if len(summary) <= max_length
        else _truncate_and_save(services, tx, run, summary, max_length),
        **({"error": services.secrets.mask(plain_text(result.cause))} if result.cause else {}),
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


def _status(result: RunResult, summary: str) -> tuple[ChildStatus, str]:
    """Return the subagent's status and its exit reason."""
    if result.answer:
        reason = "max_iterations" if result.outcome is Outcome.OUT_OF_STEPS else "completed"
        return ChildStatus.FAILED if summary in ("", OUT_OF_STEPS_ANSWER) else ChildStatus.COMPLETED, reason
    if result is TIMED_OUT:
        return ChildStatus.TIMEOUT, "timeout"
    if result is ORPHANED or result.outcome is Outcome.STOPPED:
        return ChildStatus.INTERRUPTED, "interrupted"
    return ChildStatus.ERROR, "error"


def _truncate_and_save(services: Services, tx: Tx, run: Run, summary: str, max_length: int) -> str:
    """Cut the middle out of a summary, and save the whole text as tool output after the commit."""
    profile, caller = profile_of(services, run), run.spec.caller
    audience = sessions.get(tx, run.session).audience
    path = output_folder(profile, caller, audience) / run.session / "summary.txt"

    async def save() -> None:
        from core.terminals.terminals import Terminals

        try:
            files = await services.get(Terminals).files(profile, caller, audience, run.spec.workspace)
            await stored_files.save(profile, files, path, summary.encode(errors="replace"))
        except UserError as error:
            log.warning("The whole summary of run %d was not saved: %s", run.id, error)

    tx.after_commit(lambda: services.tasks.start(save()))
    return shorten(summary, max_length, whole=stored_files.path_on_machine(profile, "~", path))
