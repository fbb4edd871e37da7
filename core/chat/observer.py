"""Shows a chat's run while it works."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from core.base.secrets import Secrets
from core.base.text import Formatted, Markdown, Phrase, Style, Text, italic
from core.chat import progress
from core.chat.progress import CallStatus
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta, Panel, ReasoningDelta, Restart, TextDelta
from core.platforms.adapter import is_append_only
from core.platforms.types import Address, Post
from core.runs.observer import RunObserver
from core.runs.run import Run, RunEnded
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.delivery.preview import Preview
    from core.runs.execution import Execution
    from core.settings.chat import Display

log = logging.getLogger(__name__)

MAX_REASONING_CHARACTERS = 1500


def run_slot(run: Run, place: int | str) -> str:
    """A number is the step whose words stand there."""
    return f"run:{run.id}:{place}"


def with_reasoning(words: Text, reasoning: str, display: Display, secrets: Secrets) -> Text:
    if not (display.show_reasoning and (reasoning := secrets.mask(reasoning).strip())):
        return words
    shown = reasoning if len(reasoning) <= MAX_REASONING_CHARACTERS else "…" + reasoning[-MAX_REASONING_CHARACTERS:]
    return Formatted(Style.QUOTE, shown), "\n\n", words


class ChatObserver(RunObserver):
    def __init__(self, execution: Execution, to: Address) -> None:
        self._execution, self._to, self._services, self.run = execution, to, execution.services, execution.run
        settings = execution.services.profile.settings
        self.display = settings.display_for(to.platform, execution.session.options.get("display"))
        self.is_closed = self._previews_stopped = False
        self._scrolls = is_append_only(execution.services.adapters.get(to.platform))
        streams = settings.streaming.enabled if self.display.streaming is None else self.display.streaming
        self._streams = streams and settings.streaming.transport != "off"
        self._text_parts: list[str] = []
        self._reasoning_parts: list[str] = []
        self._answer_preview: Preview | None = None
        self._calls = {step.call.id: step for step in progress.finished_calls(execution.entries, execution.step)}
        self._progress_preview: Preview | None = None
        self._panels: dict[str, tuple[Post, Preview | None]] = {}
        self._stop_typing: Callable[[], object] | None = self._services.get(Sender).start_typing(to)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(self._services.get(Sender).reserve_answer(to))
        if execution.spec.attended and not self._scrolls and (interval := settings.agent.gateway_notify_interval):
            self._cleanup.callback(self._services.tasks.start(self._post_still_working(interval)).cancel)

    def on_delta(self, delta: Delta) -> None:
        match delta:
            case TextDelta() if self._streams and not self._previews_stopped:
                self._text_parts.append(delta.text)
                if answer := self._answer_preview or self._open_answer_preview():
                    answer.mark_changed(len(delta.text))
            case ReasoningDelta():
                self._reasoning_parts.append(delta.text)
            case Restart():
                self._text_parts.clear()
                self._reasoning_parts.clear()
            case Panel():
                self._show_panel(delta)

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        is_kept = self.display.interim_assistant_messages and answer.text.strip()
        text = with_reasoning(Markdown(answer.text), answer.reasoning, self.display, self._services.secrets)
        self._services.get(Outbox).put(tx, self._to, Post(text if is_kept else ""), slot=run_slot(self.run, step))
        tx.after_commit(self._close_answer_preview)

    def on_tool_start(self, call: ToolCall) -> None:
        if self.display.tool_progress == "log":
            log.info(
                "Run %d calls %s", self.run.id, progress.format_for_log(call, self.display, self._services.secrets)
            )
        self._show_call(CallStatus(call))

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        self._show_call(CallStatus(call, result.failed))

    def stop_previews(self) -> None:
        """The run is over, though its task may not know yet. A preview opened now would never be replaced."""
        self._previews_stopped = True
        self._close_answer_preview()
        if self._progress_preview:
            self._progress_preview.close()

    def close(self) -> None:
        self.is_closed = True
        self.stop_previews()
        for name, (post, _) in list(self._panels.items()):
            self._show_panel(Panel(name, post, final=True))
        self._cleanup.close()

    def _open_answer_preview(self) -> Preview | None:
        words, thoughts = self._text_parts, self._reasoning_parts

        def draw() -> Post:
            so_far = Markdown("".join(words), unfinished=True)
            return Post(with_reasoning(so_far, "".join(thoughts), self.display, self._services.secrets))

        slot = run_slot(self.run, self._execution.step)
        self._answer_preview = self._services.get(Sender).open_preview(self._to, slot, draw, is_answer=True)
        self._set_typing(self._answer_preview is None)
        return self._answer_preview

    def _close_answer_preview(self) -> None:
        if self._answer_preview:
            self._answer_preview.close()
        self._text_parts, self._reasoning_parts, self._answer_preview = [], [], None
        self._set_typing(not self._previews_stopped)

    def _set_typing(self, on: bool) -> None:
        if on:
            self._stop_typing = self._stop_typing or self._services.get(Sender).start_typing(self._to)
        elif self._stop_typing:
            self._stop_typing()
            self._stop_typing = None

    def _show_call(self, step: CallStatus) -> None:
        last = next(reversed(self._calls.values()), None)
        is_news = step.failed or step.call.id not in self._calls
        self._calls[step.call.id] = step
        if self._previews_stopped or self.display.tool_progress in progress.HIDDEN_MODES:
            return
        if self._scrolls:  # so each call is a line of its own
            if is_news and not (self.display.tool_progress == "new" and last and last.call.name == step.call.name):
                line = progress.render([step], self.display, self._services.secrets)
                self._post(Post(line), run_slot(self.run, f"call:{step.call.id}"))
            return
        self._progress_preview = self._progress_preview or self._services.get(Sender).open_preview(
            self._to,
            run_slot(self.run, "progress"),
            lambda: Post(progress.render(list(self._calls.values()), self.display, self._services.secrets)),
        )
        if self._progress_preview:
            self._progress_preview.mark_changed()

    def _show_panel(self, panel: Panel) -> None:
        slot = run_slot(self.run, f"panel:{panel.name}")
        preview = self._panels.pop(panel.name, (None, None))[1]
        if panel.final:
            if preview:
                preview.close()
            self._post(Post(panel.full_text) if self._scrolls and panel.full_text else panel.post, slot)
            return
        preview = preview or self._services.get(Sender).open_preview(
            self._to, slot, lambda: self._panels[panel.name][0]
        )
        self._panels[panel.name] = panel.post, preview
        if preview:
            preview.mark_changed()

    def _post(self, post: Post, slot: str) -> None:
        self._services.tasks.start_write(
            self._services.db, lambda tx: self._services.get(Outbox).put(tx, self._to, post, slot=slot)
        )

    async def _post_still_working(self, interval: float) -> None:
        def note(tx: Tx) -> None:
            text = Phrase(
                "Still working, after {time}.", time=progress.format_duration(time.time() - self.run.created_at)
            )
            self._services.get(Outbox).put(tx, self._to, Post(italic(text)), slot=run_slot(self.run, "note"))

        with contextlib.suppress(RunEnded):
            while True:
                await asyncio.sleep(interval)
                await self._execution.write(note)
