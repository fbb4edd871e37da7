"""Shows a batch's progress as one message in its parent's chat."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from core.base.text import Phrase, Text, bold, lines
from core.delegation.batches import Batch, ChildStatus
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.platforms.types import Address, Post
from core.runs.questions import runs_awaiting_approval
from core.runs.run import SourceKind
from core.services import Services
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.delivery.preview import Preview

MAX_LINES = 10
_STATES: dict[ChildStatus | None, Text] = {
    None: Phrase("working"),
    ChildStatus.COMPLETED: Phrase("done"),
    ChildStatus.TIMEOUT: Phrase("timed out"),
    ChildStatus.INTERRUPTED: Phrase("stopped"),
}


class BatchProgress:
    """Keeps each batch's message up to date.

    It is a preview until the batch ends, so that its edits never delay an answer.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._posts: dict[str, Post] = {}  # by slot
        self._previews: dict[str, Preview | None] = {}

    def show(self, tx: Tx, batch: Batch) -> None:
        parent = batch.parent_run(tx).spec
        if parent.origin is None or not (parent.source.is_conversation or parent.source is SourceKind.BACKGROUND):
            return
        slot, post = f"batch:{batch.id}", _render(tx, batch)
        if batch.ended_at:
            self._services.get(Outbox).put(tx, parent.origin, post, slot=slot)
            tx.after_commit(partial(self._close, slot))
        else:
            tx.after_commit(partial(self._update, parent.origin, slot, post))

    def _update(self, to: Address, slot: str, post: Post) -> None:
        self._posts[slot] = post
        if slot not in self._previews:
            self._previews[slot] = self._services.get(Sender).open_preview(to, slot, lambda: self._posts[slot])
        if preview := self._previews[slot]:
            preview.mark_changed()

    def _close(self, slot: str) -> None:
        if preview := self._previews.pop(slot, None):
            preview.close()
        self._posts.pop(slot, None)


def _render(tx: Tx, batch: Batch) -> Post:
    children = tx.all("SELECT run, title, status FROM children WHERE batch = ? ORDER BY position", batch.id)
    done = sum(status == ChildStatus.COMPLETED for _, _, status in children)
    if len(children) > MAX_LINES:
        children.sort(key=lambda child: child["status"] == ChildStatus.COMPLETED)
    hidden = len(children) - MAX_LINES
    awaiting_approval = runs_awaiting_approval(tx)

    def state(run: int, status: ChildStatus | None) -> Text:
        return Phrase("waiting for an approval") if run in awaiting_approval else _STATES.get(status, Phrase("failed"))

    return Post(
        lines(
            bold(Phrase("Subagents: {done} of {count} done", done=done, count=len(children))),
            *((title, " · ", state(run, status)) for run, title, status in children[:MAX_LINES]),
            Phrase("and {count} more", count=hidden) if hidden > 0 else None,
        )
    )
