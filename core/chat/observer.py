"""Shows a run's progress in its chat: typing, the streamed answer, tool calls and panels."""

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
from core.delivery import markdown
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta, Panel, ReasoningDelta, Restart, TextDelta
from core.platforms.adapter import is_append_only
from core.platforms.types import Address, Post
from core.runs import rows, silence
from core.runs.observer import RunObserver
from core.runs.run import Run
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.delivery.preview import Preview
    from core.runs.execution import Execution
    from core.settings.chat import Display

log = logging.getLogger(__name__)

RUN_PREFIX = "run:"  # starts the slots of a turn's posts
MAX_REASONING_CHARACTERS = 1500
_MAX_MARKER_DELTAS = 100  # a silence marker at the start of an answer is within this many pieces of text


def run_slot(run: Run, place: int | str) -> str:
    """Return the name of one of a run's slots. A number names the slot for that step's answer."""
    return f"{RUN_PREFIX}{run.id}:{place}"


def with_reasoning(text: Text, reasoning: str, display: Display, secrets: Secrets) -> Text:
    """Put the end of the model's reasoning above the text, as a quote, if the display settings ask for it."""
    if not display.show_reasoning:
        return text
    reasoning = secrets.mask(reasoning).strip()
    if not reasoning:
        return text
    if len(reasoning) > MAX_REASONING_CHARACTERS:
        reasoning = "…" + reasoning[-MAX_REASONING_CHARACTERS:]
    return Formatted(Style.QUOTE, reasoning), "\n\n", text


class ChatObserver(RunObserver):
    """Observes one execution of a turn. `ChatSource` posts the final answer."""

    def __init__(self, execution: Execution, to: Address) -> None:
        self._execution = execution
        self._to = to
        self._services = execution.services
        self.run = execution.run
        settings = execution.services.profile.settings
        self.display = settings.display_for(to.platform, execution.session.options.get("display"))
        self.is_closed = False
        self._previews_stopped = False
        self._is_append_only = is_append_only(execution.services.adapters.get(to.platform))
        streams = settings.streaming.enabled if self.display.streaming is None else self.display.streaming
        self._streams = streams and settings.streaming.transport != "off"
        self._text_parts: list[str] = []
        self._reasoning_parts: list[str] = []
        self._answer_preview: Preview | None = None
        earlier_calls = progress.finished_calls(execution.entries, execution.step)
        self._calls = {status.call.id: status for status in earlier_calls}
        self._progress_preview: Preview | None = None
        self._panels: dict[str, tuple[Post, Preview | None]] = {}
        self._stop_typing: Callable[[], object] | None = self._services.get(Sender).start_typing(to)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(self._services.get(Sender).reserve_answer(to))
        self._notice_timer: asyncio.TimerHandle | None = None
        interval = settings.agent.gateway_notify_interval
        if interval and execution.spec.attended and not self._is_append_only:
            self._notice_timer = asyncio.get_running_loop().call_later(interval, self._post_still_working, interval)

    def on_delta(self, delta: Delta) -> None:
        if isinstance(delta, TextDelta):
            self._text_parts.append(delta.text)
            if preview := self._answer_preview or self._open_answer_preview():
                preview.mark_changed(len(delta.text))
        elif isinstance(delta, ReasoningDelta):
            self._reasoning_parts.append(delta.text)
        elif isinstance(delta, Restart):
            self._text_parts.clear()
            self._reasoning_parts.clear()
        elif isinstance(delta, Panel):
            self._show_panel(delta)

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        is_shown = self.display.interim_assistant_messages and not silence.is_silent(answer.text)
        text = with_reasoning(Markdown(answer.text), answer.reasoning, self.display, self._services.secrets)
        self._services.get(Outbox).put(tx, self._to, Post(text if is_shown else ""), slot=run_slot(self.run, step))
        tx.after_commit(self._close_answer_preview)

    def on_tool_start(self, call: ToolCall) -> None:
        if self.display.tool_progress == "log":
            description = progress.format_for_log(call, self.display, self._services.secrets)
            log.info("Run %d calls %s", self.run.id, description)
        self._show_call(CallStatus(call))

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        self._show_call(CallStatus(call, result.failed))

    def stop_previews(self) -> None:
        """Close the answer and progress previews, and open no more.

        This is called when the run ends, which its task may not know yet. A preview opened after that would never be
        replaced by a final post.
        """
        self._previews_stopped = True
        self._close_answer_preview()
        if self._progress_preview:
            self._progress_preview.close()

    def close(self) -> None:
        """Stop all previews, and post each open panel as it stands."""
        self.is_closed = True
        self.stop_previews()
        for name, (post, _) in list(self._panels.items()):
            self._show_panel(Panel(name, post, final=True))
        if self._notice_timer:
            self._notice_timer.cancel()
        self._cleanup.close()

    def _open_answer_preview(self) -> Preview | None:
        """Open the preview, unless there is to be none or the answer may still turn out to be silent."""
        if self._previews_stopped or not self._streams:
            return None
        if not silence.without_marker("".join(self._text_parts[:_MAX_MARKER_DELTAS])):
            return None
        # The preview keeps these lists, which `_close_answer_preview` replaces for the next answer.
        text_parts, reasoning_parts = self._text_parts, self._reasoning_parts

        def render() -> Post:
            source = silence.without_marker("".join(text_parts))
            so_far = Markdown(source if self._is_append_only else markdown.beginning(source), unfinished=True)
            return Post(with_reasoning(so_far, "".join(reasoning_parts), self.display, self._services.secrets))

        slot = run_slot(self.run, self._execution.step)
        self._answer_preview = self._services.get(Sender).open_preview(self._to, slot, render, is_answer=True)
        if self._answer_preview and self.run.is_first_execution:
            self._answer_preview.group.skip_loading()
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

    def _show_call(self, status: CallStatus) -> None:
        previous = next(reversed(self._calls.values()), None)
        has_changed = status.failed or status.call.id not in self._calls
        self._calls[status.call.id] = status
        if self._previews_stopped or self.display.tool_progress in progress.HIDDEN_MODES:
            return
        if self._is_append_only:  # nothing can be edited, so each call is a post of its own
            repeats_tool = previous is not None and previous.call.name == status.call.name
            if has_changed and not (self.display.tool_progress == "new" and repeats_tool):
                line = progress.render([status], self.display, self._services.secrets)
                self._post(Post(line), run_slot(self.run, f"call:{status.call.id}"))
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
        _, preview = self._panels.pop(panel.name, (None, None))
        if panel.final:
            if preview:
                preview.close()
            self._post(Post(panel.full_text) if self._is_append_only and panel.full_text else panel.post, slot)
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

    def _post_still_working(self, interval: float) -> None:
        """Post the notice, and schedule the next. `Execution.write` would count it as a sign that the run is active."""

        def post_notice(tx: Tx) -> None:
            if rows.is_running(tx, self.run.id):
                elapsed = progress.format_duration(time.time() - self.run.created_at)
                text = Phrase("Still working, after {time}.", time=elapsed)
                self._services.get(Outbox).put(tx, self._to, Post(italic(text)), slot=run_slot(self.run, "note"))

        self._services.tasks.start_write(self._services.db, post_notice)
        self._notice_timer = asyncio.get_running_loop().call_later(interval, self._post_still_working, interval)
