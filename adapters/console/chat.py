"""A terminal chat's side of the conversation: its session, what it says, and whether it is being answered."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from adapters.console import seats
from adapters.console.adapter import ConsoleAdapter
from core.agent import transcript
from core.chat import history, inbox_rows, routing, sessions
from core.chat.adapter import Page
from core.chat.sessions import Conversation, Session
from core.chat.visit import Visit
from core.chat.vocabulary import CONSOLE, OPERATOR
from core.delivery.outbox import Outbox
from core.delivery.styled import Styled
from core.refusal import Refusal
from core.runs import questions, rows
from core.runs.run import Outcome
from core.services import Services
from core.storage.doorbell import Doorbell
from core.storage.sqlite import Tx
from core.text import Phrase, Text


@dataclass(frozen=True)
class Activity:
    has_run: bool = False
    has_command: bool = False
    is_asking: bool = False

    @property
    def is_busy(self) -> bool:
        return self.has_run or self.has_command


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    answer: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome is Outcome.DONE else 1


class Chat:
    def __init__(self, services: Services, adapter: ConsoleAdapter, options: Mapping[str, object]) -> None:
        """`options` come from the command line, and are given to each session that this chat is in."""
        self.services, self.adapter, self._options = services, adapter, options
        self.session = ""
        self._seat = adapter.address.chat
        self._visit = Visit(0, adapter.said(""), OPERATOR, Conversation(CONSOLE, self._seat).key)

    def open(self, tx: Tx, resume: str, latest: bool) -> None:
        seats.clear_abandoned(self.services, tx)
        if resume or latest:
            known = history.resumable(tx, self._visit)
            history.resume(tx, self._visit, _named(known, resume) if resume else _latest(tx, known))
        self._enter_session(tx)

    async def say(self, text: str) -> None:
        said = self.adapter.said(text.encode(errors="replace").decode())
        if routing.command_line(said):  # it may be `/resume`
            await self.services.db.write(lambda tx: seats.clear_abandoned(self.services, tx))
        await self.follow_session()
        await self.adapter.hand_over(said)

    async def press(self, action: str, slot: str) -> None:
        await self.services.db.write(lambda tx: seats.clear_abandoned(self.services, tx))
        await self.adapter.hand_over(self.adapter.pressed(action, slot))

    async def follow_session(self) -> None:
        """A command may have changed it, here or in another terminal."""
        current = await self.services.db.read(lambda tx: sessions.current(tx, self._visit.conversation))
        if current != self.session:
            await self.services.db.write(self._enter_session)

    async def activity(self) -> Activity:
        def read(tx: Tx) -> Activity:
            return Activity(
                has_run=rows.first_open_on(tx, self._seat) is not None,
                has_command=inbox_rows.has_pending(tx, self._visit.conversation),
                is_asking=questions.has_open_on(tx, self._seat),
            )

        return await self.services.db.read(read)

    def watching(self) -> AbstractContextManager[asyncio.Event]:
        """The event is set whenever a run may have changed."""
        return Doorbell(self.services.home.runtime / "runs").listening()

    def result(self, tx: Tx, question: str) -> Result:
        """Of a chat's only question. A command may start no turn, and then has no answer."""
        if (last := rows.last_outcome(tx, self.session, self._seat)) is None:
            went_well = routing.command_line(self.adapter.said(question)) and not self.adapter.command_failed
            return Result(Outcome.DONE if went_well else Outcome.FAILED)
        run_id, outcome = last
        if outcome not in (Outcome.DONE, Outcome.OUT_OF_STEPS):
            return Result(outcome)
        return Result(outcome, transcript.last_answer(tx, self.session, run_id).text)

    def worded(self, text: Text) -> Styled:
        return self.services.get(Outbox).wording(CONSOLE).styled(text)

    def tell(self, text: Text) -> None:
        self.adapter.view.show(Page(self.worded(text)))

    def _enter_session(self, tx: Tx) -> None:
        if self.session and not sessions.current(tx, self._visit.conversation):
            notice = Phrase("The session was resumed in another terminal, or deleted. This is a new one.")
            tx.after_commit(lambda: self.tell(notice))
        self.session = self._visit.session(tx)
        sessions.set_options(tx, self.session, **self._options)


def _named(known: list[Session], name: str) -> Session:
    try:
        return history.find(known, name)
    except Refusal:
        raise Refusal("There is no session {name}. In a chat, /sessions lists them.", name=name) from None


def _latest(tx: Tx, known: list[Session]) -> Session:
    for session in known:
        if sessions.current(tx, session.conversation or "") != session.id:  # or another terminal has it open
            return session
    raise Refusal("There is no earlier session to continue.")
