"""What Talaria adds under an answer."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from core.chat.progress import Step, duration
from core.chat.sessions import Session
from core.models import ledger
from core.models.messages import Assistant
from core.models.model import ModelError
from core.models.models import Models
from core.runs.run import Run
from core.services import Services
from core.storage.sqlite import Tx
from core.terminals.workspaces import with_tilde, workspace_of
from core.text import Phrase, Text, code, italic, joined

if TYPE_CHECKING:
    from core.settings.chat import Footer

_WRITERS = ("write_file", "patch")
MOST_NAMED = 10


def failed_writes(steps: Sequence[Step]) -> Text:
    """Models tend to report an edit as made even when it failed. A later success on the same file clears it."""
    writes = (step for step in steps if step.call.name in _WRITERS and "path" in step.arguments)
    last = {posixpath.normpath(str(step.arguments["path"])): step for step in writes}
    paths = [code(path[-200:]) for path, step in last.items() if step.failed]
    named = joined(", ", [*paths[:MOST_NAMED], *["…"] * (len(paths) > MOST_NAMED)])
    return (
        Phrase("Despite what the answer says, the last change to these files failed: {paths}", paths=named)
        if paths
        else ""
    )


def footer(services: Services, tx: Tx, run: Run, session: Session, answer: Assistant, settings: Footer) -> Text:
    if not settings.enabled:
        return ""
    spent = ledger.spent(tx, session=run.session, run=run.id)
    facts: dict[str, Text] = {
        "model": answer.model,
        "context_pct": _share_of_window(services, run, session, answer),
        "cwd": _workspace(services, run),
        "duration": duration(time.time() - run.created_at),
        "tokens": Phrase("{count} tokens", count=f"{spent.tokens:,}"),
        "cost": spent.cost,
    }
    shown = [facts[field] for field in settings.fields if facts[field]]
    return italic(joined(" · ", shown)) if shown else ""


def _share_of_window(services: Services, run: Run, session: Session, answer: Assistant) -> str:
    own = run.work.model
    try:
        model = services.get(Models).choose(services.profile, own if own.model or own.provider else session.choice)
    except ModelError:  # the settings changed during the turn
        return ""
    return f"{(answer.usage.input + answer.usage.output) / model.context_length:.0%}"


def _workspace(services: Services, run: Run) -> str:
    if (terminal := services.profile.settings.terminal).backend != "local":
        return f"{terminal.backend}:{terminal.cwd}".removesuffix(":.")
    return with_tilde(services.profile, Path(run.work.workspace or workspace_of(services.profile, run.work.caller)))
