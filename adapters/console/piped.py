"""One question with nobody at a terminal. The answer is returned as the model wrote it; the rest are asides."""

from collections.abc import Callable

from adapters.console.adapter import is_models_words, subject_of
from adapters.console.chat import Chat
from core.chat.adapter import Page
from core.chat.inbox import Inbox
from core.commands.command import Reply
from core.delivery.sender import Sender
from core.runs.questions import SLOT_PREFIX
from core.text import Phrase, Text, code, lines


class Piped:
    def __init__(self, chat: Chat, complain: Callable[[Text], None], *, quiet: bool) -> None:
        self._chat, self._complain, self._quiet = chat, complain, quiet
        self._held: list[str] = []  # these may turn out to be the answer, or a command's reply
        self._told: set[tuple[str, str]] = set()  # a call that waited is announced again when it goes on

    def show(self, page: Page) -> None:
        if page.unfinished or not page.body.text:
            return
        if not page.slot.startswith(("run:", SLOT_PREFIX)):
            self._held.append(page.body.unstyled().text)
            return
        self._release()
        if is_models_words(page):
            self._held.append(page.body.unstyled().text)
        elif page.slot.startswith(SLOT_PREFIX):
            self._deny(page)
        elif not self._quiet and (page.slot, page.body.text) not in self._told:
            self._told.add((page.slot, page.body.text))
            self._complain(page.body.unstyled().text)

    async def ask(self, question: str) -> Reply:
        chat, services = self._chat, self._chat.services
        with chat.watching() as changed:
            await chat.say(question)
            await services.get(Inbox).drain()
            while (await chat.activity()).is_busy:
                await changed.wait()
                changed.clear()
        await services.get(Sender).drain()
        await chat.follow_session()
        result, shown = await services.db.read(lambda tx: chat.result(tx, question)), "\n".join(self._held)
        data = {"session": chat.session, "outcome": result.outcome, "answer": result.answer}
        if result.answer is None and not result.exit_code:
            return Reply(shown, data | {"answer": shown})
        if result.answer is None:
            return Reply("", data, exit_code=1, warnings=(shown or Phrase("Stopped."),))
        self._held = self._held[:-1]
        self._release()
        asides = () if self._quiet else (Phrase("Session: {id}", id=chat.session),)
        return Reply(result.answer, data, exit_code=result.exit_code, warnings=asides)

    def _release(self) -> None:
        for text in () if self._quiet else self._held:
            self._complain(text)
        self._held.clear()

    def _deny(self, page: Page) -> None:
        for action in (key.action for row in page.keys for key in row if key.action.startswith("/deny ")):
            subject = subject_of(page)
            notice = Phrase("Not run, as nobody is here to approve it. {flag} runs it unasked.", flag=code("--yolo"))
            self._complain(lines(notice, subject))
            reason = "Nobody is at a terminal to approve it."
            self._chat.services.tasks.start(self._chat.press(f"{action} {reason}", page.slot))
