"""The state of one terminal chat: its session, the input that it sends, and whether it is being answered."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from adapters.console.adapter import ConsoleAdapter
from core.base.errors import UserError
from core.base.text import Phrase, Text
from core.chat import history
from core.delivery.outbox import Outbox
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import StyledText
from core.platforms.types import CONSOLE, OPERATOR
from core.runs import questions, rows
from core.runs.run import Outcome
from core.services import Services
from core.sessions import inbox_rows, routing, sessions, transcript
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Conversation, Session
from core.storage.notifier import Notifier
from core.storage.sqlite import Tx
from gateway.service import open_chats


@dataclass(frozen=True)
class ChatActivity:
    """What a terminal chat is waiting for."""

    has_run: bool = False
    has_command: bool = False
    is_asking: bool = False

    @property
    def is_busy(self) -> bool:
        return self.has_run or self.has_command


@dataclass(frozen=True)
class ChatResult:
    """The outcome of a one-shot question, and the agent's answer if there is one."""

    outcome: Outcome
    answer: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome is Outcome.DONE else 1


class TerminalChat:
    """Connects a view to the core: it submits input, and reads the state of the chat's session and runs."""

    def __init__(self, services: Services, adapter: ConsoleAdapter, options: Mapping[str, object]) -> None:
        """`options` are session options from the command line. They are set on each session that the chat enters."""
        self.services, self.adapter, self._options = services, adapter, options
        self.session = ""
        self._chat_id = adapter.address.chat
        self._inbox_event = InboxEvent(0, adapter.message_event(""), OPERATOR, Conversation(CONSOLE, self._chat_id).key)

    def open(self, tx: Tx, resume: str, latest: bool) -> None:
        """Enter the session that `resume` names, the latest one, or a new one."""
        open_chats.clear_abandoned(self.services, tx)
        if resume or latest:
            resumable = history.list_resumable(tx, self._inbox_event)
            session = _find_session(resumable, resume) if resume else _latest_session(tx, resumable)
            history.resume(tx, self._inbox_event, session)
        self._enter_session(tx)

    async def send_message(self, text: str) -> None:
        message = self.adapter.message_event(text.encode(errors="replace").decode())
        if routing.command_line(message):  # `/resume` must not find a killed chat still holding the session
            await self.services.db.write(lambda tx: open_chats.clear_abandoned(self.services, tx))
        await self.sync_session()
        await self.adapter.submit(message)

    async def press_button(self, action: str, slot: str) -> None:
        await self.services.db.write(lambda tx: open_chats.clear_abandoned(self.services, tx))
        await self.adapter.submit(self.adapter.button_event(action, slot))

    async def sync_session(self) -> None:
        """Follow the conversation's current session, which a command here or in another terminal may have changed."""
        current = await self.services.db.read(lambda tx: sessions.current(tx, self._inbox_event.conversation))
        if current != self.session:
            await self.services.db.write(self._enter_session)

    async def activity(self) -> ChatActivity:
        def read(tx: Tx) -> ChatActivity:
            return ChatActivity(
                has_run=rows.first_open_on(tx, self._chat_id) is not None,
                has_command=inbox_rows.has_pending(tx, self._inbox_event.conversation),
                is_asking=questions.has_open_on(tx, self._chat_id),
            )

        return await self.services.db.read(read)

    def watch_runs(self) -> AbstractContextManager[asyncio.Event]:
        """Subscribe to an event that is set whenever a run may have changed."""
        return Notifier(self.services.home.runtime / "runs").subscribe()

    def result(self, tx: Tx, question: str) -> ChatResult:
        """Return the result of a one-shot question. A command that starts no turn has no answer."""
        if (last := rows.last_outcome(tx, self.session, self._chat_id)) is None:
            succeeded = routing.command_line(self.adapter.message_event(question)) and not self.adapter.command_failed
            return ChatResult(Outcome.DONE if succeeded else Outcome.FAILED)
        run_id, outcome = last
        if outcome not in (Outcome.DONE, Outcome.OUT_OF_STEPS):
            return ChatResult(outcome)
        return ChatResult(outcome, transcript.last_answer(tx, self.session, run_id).text)

    def localize(self, text: Text) -> StyledText:
        return self.services.get(Outbox).localizer(CONSOLE).render(text)

    def show_notice(self, text: Text) -> None:
        self.adapter.view.show(OutgoingMessage(self.localize(text)))

    def _enter_session(self, tx: Tx) -> None:
        if self.session and not sessions.current(tx, self._inbox_event.conversation):
            notice = Phrase("The session was resumed in another terminal, or deleted. This is a new one.")
            tx.after_commit(lambda: self.show_notice(notice))
        self.session = self._inbox_event.session(tx)
        sessions.set_options(tx, self.session, **self._options)


def _find_session(resumable: list[Session], name: str) -> Session:
    try:
        return history.find(resumable, name)
    except UserError:
        raise UserError("There is no session {name}. In a chat, /sessions lists them.", name=name) from None


def _latest_session(tx: Tx, resumable: list[Session]) -> Session:
    for session in resumable:
        if sessions.current(tx, session.conversation or "") != session.id:  # skip one that is open elsewhere
            return session
    raise UserError("There is no earlier session to continue.")
