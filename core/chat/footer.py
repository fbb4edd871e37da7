"""What Talaria adds under an answer."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.text import Phrase, Text, code, italic, join_text
from core.chat.progress import CallStatus, format_duration
from core.models import ledger
from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.models.model import ModelError
from core.runs.run import Run
from core.services import Services
from core.sessions.sessions import Session
from core.storage.sqlite import Tx
from core.terminals.workspaces import with_tilde, workspace_of

if TYPE_CHECKING:
    from core.settings.chat import FooterSection

_FILE_WRITING_TOOLS = ("write_file", "patch")
MAX_LISTED_PATHS = 10


def render_failed_writes(steps: Sequence[CallStatus]) -> Text:
    """Models tend to report an edit as made even when it failed. A later success on the same file clears it."""
    writes = (step for step in steps if step.call.name in _FILE_WRITING_TOOLS and "path" in step.arguments)
    last = {posixpath.normpath(str(step.arguments["path"])): step for step in writes}
    paths = [code(path[-200:]) for path, step in last.items() if step.failed]
    named = join_text(", ", [*paths[:MAX_LISTED_PATHS], *["…"] * (len(paths) > MAX_LISTED_PATHS)])
    return (
        Phrase("Despite what the answer says, the last change to these files failed: {paths}", paths=named)
        if paths
        else ""
    )


def render_footer(
    services: Services, tx: Tx, run: Run, session: Session, answer: Assistant, settings: FooterSection
) -> Text:
    if not settings.enabled:
        return ""
    spent = ledger.total_spending(tx, session=run.session, run=run.id)
    facts: dict[str, Text] = {
        "model": answer.model,
        "context_pct": _format_context_usage(services, run, session, answer),
        "cwd": _format_workspace(services, run),
        "duration": format_duration(time.time() - run.created_at),
        "tokens": Phrase("{count} tokens", count=f"{spent.tokens:,}"),
        "cost": spent.cost,
    }
    shown = [facts[field] for field in settings.fields if facts[field]]
    return italic(join_text(" · ", shown)) if shown else ""


def _format_context_usage(services: Services, run: Run, session: Session, answer: Assistant) -> str:
    own = run.spec.model
    try:
        model = services.get(ModelFactory).choose(
            services.profile, own if own.model or own.provider else session.choice
        )
    except ModelError:  # the settings changed during the turn
        return ""
    return f"{(answer.usage.input + answer.usage.output) / model.context_length:.0%}"


def _format_workspace(services: Services, run: Run) -> str:
    if (terminal := services.profile.settings.terminal).backend != "local":
        return f"{terminal.backend}:{terminal.cwd}".removesuffix(":.")
    return with_tilde(services.profile, Path(run.spec.workspace or workspace_of(services.profile, run.spec.caller)))
