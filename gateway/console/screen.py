"""The interactive chat: finished text scrolls away above a small live area that holds the prompt."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import datetime

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from adapters.console.adapter import is_model_text, is_tool_call
from adapters.console.rendering import TerminalRenderer, escape_controls
from adapters.console.scrollback import Scrollback
from core.base.text import Markdown, Phrase, Text
from core.chat.inbox import Inbox
from core.delivery.sender import Sender
from core.models.messages import User
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import StyledText
from core.storage.tasks import wait_for_event
from gateway.console import session_info
from gateway.console.conversation import ChatActivity, TerminalChat
from gateway.console.dialogs import Dialogs, without_choices
from gateway.console.line_editing import EXIT_COMMANDS, CommandCompleter, MaskedHistory

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
FRAME_SECONDS = 0.1
RESERVED_ROWS = 8  # kept free of previews and choices, for the prompt and the footer


class Screen:
    """The view of an interactive chat, built on prompt-toolkit."""

    def __init__(self, chat: TerminalChat) -> None:
        self._chat, self._services = chat, chat.services
        self._display = chat.services.profile.settings.display
        coloured = not chat.services.environ.get("NO_COLOR")
        self._renderer = TerminalRenderer(self._display.skin, coloured=coloured)
        self._scrollback, self._dialogs = Scrollback(self._write), Dialogs()
        self._input_queue: asyncio.Queue[tuple[str, str | None]] = asyncio.Queue()  # a line, or an action and its slot
        self._changed = asyncio.Event()
        self._activity, self._busy_since, self._status = ChatActivity(), 0.0, ""
        self._preview_cache: tuple[object, ANSI] = None, ANSI("")
        self._last_printed: OutgoingMessage | None = None
        self._is_one_shot = False
        self._buffer = Buffer(
            history=MaskedHistory(chat.services), completer=CommandCompleter(chat.services), complete_while_typing=True
        )
        self._app = self._build_application(coloured)

    def show(self, message: OutgoingMessage) -> None:
        self._dialogs.show(message)
        self._scrollback.show(without_choices(message))
        if not message.unfinished:
            self._changed.set()
        self._app.invalidate()

    async def run(self, greeting: Text, question: str | None = None) -> None:
        """Run until the user exits. With a `question`, return as soon as it is answered."""
        if question is None:
            await self._greet(greeting)
        else:
            self._is_one_shot = True
            await self._chat.send_message(question)
        with self._chat.watch_runs() as self._changed:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(coroutine) for coroutine in (self._submit_input(), self._refresh_status())]
                with contextlib.suppress(EOFError):  # the terminal was closed
                    await self._app.run_async(handle_sigint=False, set_exception_handler=False)
                for task in tasks:
                    task.cancel()
        if hint := await self._services.db.read(lambda tx: session_info.resume_hint(self._chat, tx)):
            self._write(OutgoingMessage(self._chat.localize(hint)), False, "dim")

    async def _greet(self, greeting: Text) -> None:
        if not self._display.compact:
            self._chat.show_notice(greeting)
        if recap := await self._services.db.read(lambda tx: session_info.recap(self._chat, tx)):
            for message in recap.messages:
                if isinstance(message, User):
                    self._echo(message.text, stamped=False)
                else:
                    self._chat.show_notice(Markdown(message.text))
            self._chat.show_notice(recap.heading)

    async def _submit_input(self) -> None:
        while True:
            text, slot = await self._input_queue.get()
            if slot is None:
                await self._chat.send_message(text)
            else:
                await self._chat.press_button(text, slot)
            self._changed.set()
            handled = self._services.tasks.start(self._services.get(Inbox).drain())
            handled.add_done_callback(lambda _: self._changed.set())

    async def _refresh_status(self) -> None:
        while True:
            self._changed.clear()
            await self._chat.sync_session()
            before, now = self._activity, await self._chat.activity()
            status = await self._services.db.read(lambda tx: session_info.status_line(self._chat, tx))
            self._activity, self._status = now, escape_controls(self._chat.localize(status).text)
            if now.is_busy and not before.is_busy:
                self._busy_since = time.monotonic()
            has_finished = before.has_run and not now.has_run
            has_new_question = now.is_asking and not before.is_asking
            if self._display.bell_on_complete and (has_finished or has_new_question):
                self._app.output.bell()
            if self._is_one_shot and not now.is_busy:
                await self._services.get(Sender).drain()
                self._exit()
            await self._spin_until_changed()

    async def _spin_until_changed(self) -> None:
        """Animate the spinner until something changes. An idle chat is not redrawn."""
        while not self._changed.is_set():
            self._app.invalidate()
            await wait_for_event(self._changed, FRAME_SECONDS if self._is_working else None)
            if self._is_one_shot and not self._activity.has_run:  # a command may end without any reply
                return

    @property
    def _is_working(self) -> bool:
        return self._activity.is_busy and not self._activity.is_asking

    # Permanent output

    def _write(self, message: OutgoingMessage, continues: bool, style: str = "") -> None:
        """Print a message above the live area. Unless it continues the previous one, a blank line comes first."""
        is_call = is_tool_call(message)
        follows_call = self._last_printed is not None and is_tool_call(self._last_printed)
        continues = (continues and not message.buttons) or (is_call and follows_call)
        text = "" if continues or self._display.compact or self._last_printed is None else "\n"
        if self._display.timestamps and is_model_text(message) and not continues:
            text += self._renderer.render(StyledText(self._now()), self._width, "dim")
        self._last_printed = message
        text += self._renderer.render(
            message.body, self._width, "dim" if is_call else style, whole_code=is_model_text(message)
        )
        if self._app.is_running:
            self._app.renderer.erase()
        self._app.output.enable_autowrap()
        self._app.output.write_raw(text)
        self._app.output.flush()
        self._app.invalidate()

    def _echo(self, line: str, *, stamped: bool = True) -> None:
        stamp = f"  {self._now()}" if stamped and self._display.timestamps else ""
        body = self._chat.localize(("❯ ", line.replace("\n", "\n  "), stamp))
        self._write(OutgoingMessage(body), False, f"bold {self._renderer.skin.accent}")

    def _now(self) -> str:
        return f"{datetime.now(self._services.profile.settings.zone):%H:%M}"

    @property
    def _width(self) -> int:
        return self._app.output.get_size().columns

    # The live area

    def _build_application(self, coloured: bool) -> Application[None]:
        def rows(draw: Callable[[], AnyFormattedText], when: Callable[[], object]) -> ConditionalContainer:
            window = Window(FormattedTextControl(draw), dont_extend_height=True)
            return ConditionalContainer(window, Condition(lambda: bool(when())))

        search = SearchToolbar(ignore_case=True)
        line = Window(
            BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda number, wrap: [("class:accent bold", "  " if number or wrap else "❯ ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        parts: list[AnyContainer] = [
            rows(self._previews, lambda: self._scrollback.unfinished),
            rows(lambda: " ", lambda: not self._display.compact),
            rows(self._choices, lambda: self._dialogs.current),
            line,
            search,
            CompletionsMenu(max_height=8),
            rows(self._footer, lambda: not self._buffer.complete_state),
        ]
        if isinstance(output := create_output(), Vt100_Output):
            output.enable_cpr = False  # do not ask for the cursor's position: the live area needs no extra rows
        accent = "ansi" + self._renderer.skin.accent.replace("_", "")
        styles = {
            "accent": accent,
            "faint": "ansibrightblack",
            "completion-menu": "bg:default fg:default",
            "completion-menu.meta.completion": "bg:default ansibrightblack",
            "completion-menu.completion.current": f"bg:default {accent} bold noreverse",
            "completion-menu.meta.completion.current": "bg:default fg:default",
        }
        app = Application[None](
            Layout(HSplit(parts, align=VerticalAlign.TOP), line),
            Style.from_dict(styles),
            key_bindings=self._key_bindings(),
            color_depth=ColorDepth.DEPTH_4_BIT if coloured else ColorDepth.DEPTH_1_BIT,
            erase_when_done=True,
            terminal_size_polling_interval=None,
            output=output,
        )
        app.ttimeoutlen, app.timeoutlen = 0.05, 0.3  # so that Escape on its own acts promptly
        return app

    def _previews(self) -> ANSI:
        """Render the unfinished messages. Only their last lines are shown, because the live area cannot scroll."""
        size, bodies = self._app.output.get_size(), tuple(self._scrollback.unfinished.values())
        if self._preview_cache[0] != (size, bodies):
            max_rows = max(1, size.rows - RESERVED_ROWS)
            tails = (body.slice(_start_of_last_lines(body.text, max_rows), len(body.text)) for body in bodies)
            rendered = "".join(self._renderer.render(tail, size.columns) for tail in tails).splitlines()
            is_continuation = self._last_printed and self._last_printed.slot in self._scrollback.unfinished
            gap = "" if self._display.compact or is_continuation else "\n"
            self._preview_cache = (size, bodies), ANSI(gap + "\n".join(rendered[-max_rows:]))
        return self._preview_cache[1]

    def _choices(self) -> StyleAndTextTuples:
        if (dialog := self._dialogs.current) is None:
            return []
        size = self._app.output.get_size()
        is_just_above = self._last_printed and self._last_printed.slot == dialog.message.slot
        return dialog.render(
            self._buffer.text, size.columns, max(2, size.rows - RESERVED_ROWS), titled=not is_just_above
        )

    def _footer(self) -> StyleAndTextTuples:
        text: Text = self._status
        if dialog := self._dialogs.current:
            cancel_hint = Phrase("Ctrl-C stops") if dialog.is_question else Phrase("Esc closes")
            text = Phrase("A number or ↑↓, then Enter"), " · ", cancel_hint
        elif self._is_working:
            seconds = time.monotonic() - self._busy_since
            frame = SPINNER[int(seconds / FRAME_SECONDS) % len(SPINNER)]
            text = f"{frame} {seconds:.0f} s · ", Phrase("Ctrl-C stops"), " · ", text
        return [("class:faint", self._chat.localize(text).text)]

    # The keyboard

    def _key_bindings(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        is_empty = Condition(lambda: not buffer.text)
        is_picking = Condition(lambda: self._dialogs.current is not None) & is_empty & ~has_completions
        keys.add("enter", filter=~is_searching)(lambda _: self._on_enter())
        keys.add("escape", "enter")(lambda _: buffer.insert_text("\n"))
        keys.add("escape", filter=~is_searching)(lambda _: self._dialogs.dismiss())
        keys.add("up", filter=is_picking)(lambda _: self._dialogs.move(-1))
        keys.add("down", filter=is_picking)(lambda _: self._dialogs.move(+1))
        keys.add("c-c", filter=~is_searching)(lambda _: self._on_interrupt())
        keys.add("c-d", filter=is_empty)(lambda _: self._exit())
        keys.add("c-z")(lambda _: self._app.suspend_to_background())
        return keys

    def _on_enter(self) -> None:
        line, dialog = self._buffer.text.strip(), self._dialogs.current
        if dialog and (number := dialog.choice_for(line)):
            self._buffer.reset()
            self._dialogs.close(dialog.message.slot)
            self._echo(dialog.choices[number].label, stamped=False)
            self._input_queue.put_nowait((dialog.choices[number].action, dialog.message.slot))
        elif line.lower() in EXIT_COMMANDS:
            self._exit()
        elif line:
            self._buffer.reset(append_to_history=True)
            self._dialogs.dismiss()
            self._echo(line)
            self._input_queue.put_nowait((line, None))

    def _on_interrupt(self) -> None:
        if self._activity.is_busy:
            self._input_queue.put_nowait(("/stop", None))
        elif self._buffer.text or self._dialogs.current:
            self._buffer.reset()
            self._dialogs.dismiss()
        else:
            self._chat.show_notice(Phrase("Nothing is running. Ctrl-D leaves."))

    def _exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()


def _start_of_last_lines(text: str, lines: int) -> int:
    return max(0, len(text) - len("\n".join(text.rsplit("\n", lines)[-lines:])))
