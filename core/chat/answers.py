"""Shows a chat's run while it works, and delivers its answer."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from core.chat.vocabulary import Address, Post
from core.delivery.preview import Preview
from core.models.messages import Assistant
from core.models.model import Delta, Panel, Restart, Words
from core.runs.run import Ending, Outcome, Run
from core.runs.source import Source, Watcher
from core.storage.sqlite import Tx
from core.text import Markdown

if TYPE_CHECKING:
    from core.agent.turn import Turn


def answer_slot(run_id: int, step: int) -> str:
    return f"run:{run_id}:{step}"


class ChatSource(Source):
    async def watch(self, turn: Turn) -> Watcher:
        return ChatWatcher(turn, turn.work.origin) if turn.work.origin else Watcher()

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        if run.work.origin is None or ending.outcome is Outcome.JOINED:
            return
        if ending.answer:
            post = Post(Markdown(ending.answer.text))
        else:
            post = Post("" if ending.outcome is Outcome.STOPPED else ending.cause)  # `/stop` answers for itself
        self.services.outbox.put(tx, run.work.origin, post, slot=answer_slot(run.id, run.step))


class ChatWatcher(Watcher):
    def __init__(self, turn: Turn, to: Address) -> None:
        self._turn, self._to, self._services = turn, to, turn.services
        settings = turn.services.profile.settings
        override = settings.display_on(to.platform).streaming
        self._streams = (
            settings.streaming.enabled if override is None else override
        ) and settings.streaming.transport != "off"
        self._words: list[str] = []
        self._preview: Preview | None = None
        self._panels: dict[str, tuple[Post, Preview | None]] = {}
        self._holding = contextlib.ExitStack()
        self._holding.enter_context(self._services.sender.expecting(to))

    def heard(self, delta: Delta) -> None:
        match delta:
            case Words() if self._streams:
                words = self._words
                words.append(delta.text)
                self._preview = self._preview or self._services.sender.preview(
                    self._to,
                    answer_slot(self._turn.run.id, self._turn.step),
                    lambda: Post(Markdown("".join(words), unfinished=True)),
                    is_answer=True,
                )
                if self._preview:
                    self._preview.changed(len(delta.text))
            case Restart():
                self._words.clear()
            case Panel():
                self._show_panel(delta)

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        self._services.outbox.put(tx, self._to, Post(Markdown(answer.text)), slot=answer_slot(self._turn.run.id, step))
        tx.after_commit(self._end_answer)

    def close(self) -> None:
        self._end_answer()
        for name, (post, _) in list(self._panels.items()):
            self._show_panel(Panel(name, post, final=True))
        self._holding.close()

    def _end_answer(self) -> None:
        if self._preview:
            self._preview.close()
        self._words, self._preview = [], None

    def _show_panel(self, panel: Panel) -> None:
        slot = f"run:{self._turn.run.id}:panel:{panel.name}"
        preview = self._panels.pop(panel.name, (None, None))[1]
        if panel.final:
            if preview:
                preview.close()
            self._services.tasks.start(self._services.outbox.send(self._to, panel.post, slot=slot))
            return
        preview = preview or self._services.sender.preview(self._to, slot, lambda: self._panels[panel.name][0])
        self._panels[panel.name] = panel.post, preview
        if preview:
            preview.changed()
