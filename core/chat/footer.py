"""Renders what is added under an answer: a warning about failed writes, and the footer."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.text import Phrase, Text, code, italic, join_text
from core.chat.progress import CallStatus, format_duration
from core.models import ledger
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.runs.choices import model_of, profile_of
from core.runs.run import Run
from core.services import Services
from core.sessions.sessions import Session
from core.storage.sqlite import Tx
from core.terminals.workspaces import with_tilde, workspace_of

if TYPE_CHECKING:
    from core.settings.chat import FooterSection

_FILE_WRITING_TOOLS = ("write_file", "patch")
MAX_LISTED_PATHS = 10


def render_failed_writes(calls: Sequence[CallStatus]) -> Text:
    """Return a warning that lists the files whose last write failed, or nothing if there are none.

    Models tend to report an edit as made even when it failed.
    """
    writes = (status for status in calls if status.call.name in _FILE_WRITING_TOOLS and "path" in status.arguments)
    last_write = {posixpath.normpath(str(status.arguments["path"])): status for status in writes}
    paths: list[Text] = [code(path[-200:]) for path, status in last_write.items() if status.failed]
    if not paths:
        return ""
    if len(paths) > MAX_LISTED_PATHS:
        paths = [*paths[:MAX_LISTED_PATHS], "…"]
    return Phrase(
        "Despite what the answer says, the last change to these files failed: {paths}", paths=join_text(", ", paths)
    )


def render_footer(
    services: Services, tx: Tx, run: Run, session: Session, answer: Assistant, settings: FooterSection
) -> Text:
    """Return the line under an answer, with the fields that the settings list. Empty fields are left out."""
    if not settings.enabled:
        return ""
    # A turn that follows background subagents is charged to the turn that started them.
    spent = ledger.total_spending(
        tx, session=run.session, run=run.root or run.id, since=run.created_at if run.root else None
    )
    values: dict[str, Text] = {
        "model": answer.model,
        "context_pct": _format_context_usage(services, run, session, answer),
        "cwd": _format_workspace(services, run, session),
        "duration": format_duration(time.time() - run.created_at),
        "tokens": Phrase("{count} tokens", count=f"{spent.tokens:,}"),
        "cost": spent.cost,
    }
    shown = [values[field] for field in settings.fields if values[field]]
    return italic(join_text(" · ", shown)) if shown else ""


def _format_context_usage(services: Services, run: Run, session: Session, answer: Assistant) -> str:
    """Return how full the model's context window is, as a percentage."""
    try:
        model = services.get(ModelFactory).choose(profile_of(services, run), model_of(services, run, session))
    except ModelError:  # the settings changed during the turn
        return ""
    return f"{(answer.usage.input + answer.usage.output) / model.context_length:.0%}"


def _format_workspace(services: Services, run: Run, session: Session) -> str:
    profile = profile_of(services, run)
    terminal = profile.settings.terminal
    if terminal.backend != "local":
        return f"{terminal.backend}:{terminal.cwd}".removesuffix(":.")
    folder = run.spec.workspace or workspace_of(profile, run.spec.caller, session.audience)
    return with_tilde(profile, Path(folder))
