"""Shows a chat's run while it works."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from core.chat import progress
from core.chat.adapter import scrolls
from core.chat.progress import Step
from core.chat.vocabulary import Address, Post
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta, Panel, Restart, Thought, Words
from core.runs.observer import Watcher
from core.runs.run import Run, RunOver
from core.secrets import Secrets
from core.storage.sqlite import Tx
from core.text import Markdown, Marked, Phrase, Style, Text, italic

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.delivery.preview import Preview
    from core.settings.chat import Display

log = logging.getLogger(__name__)

REASONING_CHARACTERS = 1500


def slot_in(run: Run, place: int | str) -> str:
    """A number is the step whose words stand there."""
    return f"run:{run.id}:{place}"


def with_reasoning(words: Text, reasoning: str, display: Display, secrets: Secrets) -> Text:
    if not (display.show_reasoning and (reasoning := secrets.mask(reasoning).strip())):
        return words
    shown = reasoning if len(reasoning) <= REASONING_CHARACTERS else "…" + reasoning[-REASONING_CHARACTERS:]
    return Marked(Style.QUOTE, shown), "\n\n", words


class ChatWatcher(Watcher):
    def __init__(self, turn: Turn, to: Address) -> None:
        self._turn, self._to, self._services, self.run = turn, to, turn.services, turn.run
        settings = turn.services.profile.settings
        self.display = settings.display_on(to.platform, turn.session.options.get("display"))
        self.is_closed = self._is_silent = False
        self._scrolls = scrolls(turn.services.adapters.get(to.platform))
        streams = settings.streaming.enabled if self.display.streaming is None else self.display.streaming
        self._streams = streams and settings.streaming.transport != "off"
        self._words: list[str] = []
        self._thoughts: list[str] = []
        self._answer: Preview | None = None
        self._steps = {step.call.id: step for step in progress.steps_among(turn.entries, turn.step)}
        self._progress: Preview | None = None
        self._panels: dict[str, tuple[Post, Preview | None]] = {}
        self._stop_typing: Callable[[], object] | None = self._services.get(Sender).typing(to)
        self._holding = contextlib.ExitStack()
        self._holding.enter_context(self._services.get(Sender).expecting(to))
        if turn.work.attended and not self._scrolls and (interval := settings.agent.gateway_notify_interval):
            self._holding.callback(self._services.tasks.start(self._keep_saying_so(interval)).cancel)

    def heard(self, delta: Delta) -> None:
        match delta:
            case Words() if self._streams and not self._is_silent:
                self._words.append(delta.text)
                if answer := self._answer or self._open_answer():
                    answer.changed(len(delta.text))
            case Thought():
                self._thoughts.append(delta.text)
            case Restart():
                self._words.clear()
                self._thoughts.clear()
            case Panel():
                self._show_panel(delta)

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        is_kept = self.display.interim_assistant_messages and answer.text.strip()
        text = with_reasoning(Markdown(answer.text), answer.reasoning, self.display, self._services.secrets)
        self._services.get(Outbox).put(tx, self._to, Post(text if is_kept else ""), slot=slot_in(self.run, step))
        tx.after_commit(self._end_answer)

    def tool_started(self, call: ToolCall) -> None:
        if self.display.tool_progress == "log":
            log.info("Run %d calls %s", self.run.id, progress.logged(call, self.display, self._services.secrets))
        self._show_step(Step(call))

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        self._show_step(Step(call, result.failed))

    def fall_silent(self) -> None:
        """The run is over, though its task may not know yet. A preview opened now would never be replaced."""
        self._is_silent = True
        self._end_answer()
        if self._progress:
            self._progress.close()

    def close(self) -> None:
        self.is_closed = True
        self.fall_silent()
        for name, (post, _) in list(self._panels.items()):
            self._show_panel(Panel(name, post, final=True))
        self._holding.close()

    def _open_answer(self) -> Preview | None:
        words, thoughts = self._words, self._thoughts

        def draw() -> Post:
            so_far = Markdown("".join(words), unfinished=True)
            return Post(with_reasoning(so_far, "".join(thoughts), self.display, self._services.secrets))

        slot = slot_in(self.run, self._turn.step)
        self._answer = self._services.get(Sender).preview(self._to, slot, draw, is_answer=True)
        self._set_typing(self._answer is None)
        return self._answer

    def _end_answer(self) -> None:
        if self._answer:
            self._answer.close()
        self._words, self._thoughts, self._answer = [], [], None
        self._set_typing(not self._is_silent)

    def _set_typing(self, on: bool) -> None:
        if on:
            self._stop_typing = self._stop_typing or self._services.get(Sender).typing(self._to)
        elif self._stop_typing:
            self._stop_typing()
            self._stop_typing = None

    def _show_step(self, step: Step) -> None:
        last = next(reversed(self._steps.values()), None)
        is_news = step.failed or step.call.id not in self._steps
        self._steps[step.call.id] = step
        if self._is_silent or self.display.tool_progress in progress.UNSEEN:
            return
        if self._scrolls:  # so each call is a line of its own
            if is_news and not (self.display.tool_progress == "new" and last and last.call.name == step.call.name):
                line = progress.drawn([step], self.display, self._services.secrets)
                self._post(Post(line), slot_in(self.run, f"call:{step.call.id}"))
            return
        self._progress = self._progress or self._services.get(Sender).preview(
            self._to,
            slot_in(self.run, "progress"),
            lambda: Post(progress.drawn(list(self._steps.values()), self.display, self._services.secrets)),
        )
        if self._progress:
            self._progress.changed()

    def _show_panel(self, panel: Panel) -> None:
        slot = slot_in(self.run, f"panel:{panel.name}")
        preview = self._panels.pop(panel.name, (None, None))[1]
        if panel.final:
            if preview:
                preview.close()
            self._post(Post(panel.in_full) if self._scrolls and panel.in_full else panel.post, slot)
            return
        preview = preview or self._services.get(Sender).preview(self._to, slot, lambda: self._panels[panel.name][0])
        self._panels[panel.name] = panel.post, preview
        if preview:
            preview.changed()

    def _post(self, post: Post, slot: str) -> None:
        self._services.tasks.store(
            self._services.db, lambda tx: self._services.get(Outbox).put(tx, self._to, post, slot=slot)
        )

    async def _keep_saying_so(self, interval: float) -> None:
        def note(tx: Tx) -> None:
            text = Phrase("Still working, after {time}.", time=progress.duration(time.time() - self.run.created_at))
            self._services.get(Outbox).put(tx, self._to, Post(italic(text)), slot=slot_in(self.run, "note"))

        with contextlib.suppress(RunOver):
            while True:
                await asyncio.sleep(interval)
                await self._turn.write(note)
