"""Answers one question without an interactive terminal.

The answer is returned exactly as the model wrote it. Everything else, such as tool calls, goes to stderr.
"""

from collections.abc import Callable

from adapters.console.adapter import is_model_text, question_subject
from core.base.text import Phrase, Text, code, lines
from core.chat.inbox import Inbox
from core.commands.command import Reply
from core.delivery.sender import Sender
from core.platforms.adapter import OutgoingMessage
from core.runs.questions import SLOT_PREFIX
from gateway.console.conversation import TerminalChat


class PipedView:
    """The view of a one-shot chat in a script or a pipe."""

    def __init__(self, chat: TerminalChat, print_error: Callable[[Text], None], *, quiet: bool) -> None:
        self._chat, self._print_error, self._quiet = chat, print_error, quiet
        self._buffered: list[str] = []  # held back, because one may be the answer or a command's reply
        self._printed: set[tuple[str, str]] = set()  # a tool call is posted again when its run resumes

    def show(self, message: OutgoingMessage) -> None:
        if message.unfinished or not message.body.text:
            return
        if not message.slot.startswith(("run:", SLOT_PREFIX)):
            self._buffered.append(message.body.without_styles().text)
            return
        self._flush()
        if is_model_text(message):
            self._buffered.append(message.body.without_styles().text)
        elif message.slot.startswith(SLOT_PREFIX):
            self._deny(message)
        elif not self._quiet and (message.slot, message.body.text) not in self._printed:
            self._printed.add((message.slot, message.body.text))
            self._print_error(message.body.without_styles().text)

    async def ask(self, question: str) -> Reply:
        """Send the question, wait until all work on it has ended, and return the answer."""
        chat, services = self._chat, self._chat.services
        with chat.watch_runs() as changed:
            await chat.send_message(question)
            await services.get(Inbox).drain()
            while (await chat.activity()).is_busy:
                await changed.wait()
                changed.clear()
        await services.get(Sender).drain()
        await chat.sync_session()
        result, shown = await services.db.read(lambda tx: chat.result(tx, question)), "\n".join(self._buffered)
        data = {"session": chat.session, "outcome": result.outcome, "answer": result.answer}
        if result.answer is None and not result.exit_code:
            return Reply(shown, data | {"answer": shown})
        if result.answer is None:
            return Reply("", data, exit_code=1, warnings=(shown or Phrase("Stopped."),))
        self._buffered = self._buffered[:-1]  # the last one is the answer
        self._flush()
        warnings = () if self._quiet else (Phrase("Session: {id}", id=chat.session),)
        return Reply(result.answer, data, exit_code=result.exit_code, warnings=warnings)

    def _flush(self) -> None:
        if not self._quiet:
            for text in self._buffered:
                self._print_error(text)
        self._buffered.clear()

    def _deny(self, message: OutgoingMessage) -> None:
        """Deny an approval request, since nobody is there to answer it."""
        for action in (
            button.action for row in message.buttons for button in row if button.action.startswith("/deny ")
        ):
            subject = question_subject(message)
            notice = Phrase("Not run, as nobody is here to approve it. {flag} runs it unasked.", flag=code("--yolo"))
            self._print_error(lines(notice, subject))
            reason = "Nobody is at a terminal to approve it."
            self._chat.services.tasks.start(self._chat.press_button(f"{action} {reason}", message.slot))
