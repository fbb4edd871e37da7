"""Questions that a run waits on. Each is a row, so its buttons need only its id and still work after a restart."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from core.base.errors import UserError
from core.base.text import Phrase, Text, block, italic, lines, mention
from core.delivery.outbox import Outbox, OutboxMessage
from core.platforms.types import Address, Caller, Post
from core.runs import rows
from core.runs.queue import RunQueue
from core.runs.run import Run
from core.runs.source import source_of
from core.services import Services
from core.sessions.admins import forward_approval_request, mention_admins
from core.storage import records
from core.storage.sqlite import Row, Tx
from core.storage.tasks import check_repeatedly, retry_storage

SLOT_PREFIX = "question:"


class QuestionState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class QuestionBody:
    """What a question asks. It is stored as JSON."""

    subject: str  # stays in the chat, above the outcome, once the question is closed
    choices: tuple[str, ...] = ()
    approval: bool = False  # only a command answers it, and only an admin's unless it is `for_caller`
    for_caller: bool = False
    only_caller: bool = False  # it concerns the caller's own account, so not even an admin may answer for them
    message: OutboxMessage | None = None  # as it was shown, with its buttons; `Questions.ask` sets it


class Question(NamedTuple):
    """One row of the `questions` table."""

    id: str
    run: int
    body: QuestionBody
    state: QuestionState
    answer: str
    expires_at: float


def new_id() -> str:
    """Return a new question id.

    It is random so that an answer that arrives through a shared board cannot match another machine's question.
    """
    return os.urandom(4).hex()


def get(tx: Tx, question_id: str) -> Question | None:
    row = tx.one("SELECT * FROM questions WHERE id = ?", question_id)
    return _from_row(row) if row else None


def get_for_call(tx: Tx, run_id: int, call: str) -> Question | None:
    """Return the question that a tool call has asked, if any."""
    row = tx.one("SELECT * FROM questions WHERE run = ? AND call = ?", run_id, call)
    return _from_row(row) if row else None


def list_open(tx: Tx) -> list[Question]:
    """Return the questions that can still be answered, the first to expire first."""
    query = "SELECT * FROM questions WHERE state = 'open' AND expires_at > ? ORDER BY expires_at"
    return [_from_row(row) for row in tx.all(query, time.time())]


def count_open(tx: Tx, run_id: int) -> int:
    return int(tx.value("SELECT count(*) FROM questions WHERE run = ? AND state = 'open'", run_id))


def list_waiting_calls(tx: Tx, run_id: int) -> list[str]:
    """Return the keys of a run's calls whose questions are open."""
    return [call for (call,) in tx.all("SELECT call FROM questions WHERE run = ? AND state = 'open'", run_id)]


def has_open_on(tx: Tx, host: str) -> bool:
    """Return whether a run of this host is waiting for an answer."""
    query = "SELECT 1 FROM questions q JOIN runs r ON r.id = q.run WHERE q.state = 'open' AND host = ? LIMIT 1"
    return bool(tx.value(query, host))


def runs_awaiting_approval(tx: Tx) -> set[int]:
    """Return the runs that have an open approval request, and the runs that started them."""
    query = """
        SELECT r.id, r.parent, r.root FROM questions q JOIN runs r ON r.id = q.run
        WHERE q.state = 'open' AND json_extract(q.body, '$.approval')
    """
    return {run for row in tx.all(query) for run in row if run is not None}


def require_open(tx: Tx, question_id: str) -> Question:
    """Return a question that can still be answered, or raise a `UserError` that says why it cannot."""
    row = tx.one("SELECT * FROM questions WHERE id = ?", question_id)
    if row is None:
        raise UserError("There is no request {id}.", id=question_id)
    if row["state"] == QuestionState.ANSWERED:
        raise UserError("That has already been answered.")
    if row["state"] == QuestionState.WITHDRAWN:
        raise UserError("That was cancelled, because the task that asked has ended.")
    if row["state"] == QuestionState.EXPIRED or row["expires_at"] <= time.time():
        raise UserError("That has expired. Ask again if you still want it.")
    return _from_row(row)


class Questions:
    """Asks, answers and expires questions, and wakes the runs that wait on them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._asked = asyncio.Event()

    def ask(
        self, tx: Tx, run: Run, call: str, question_id: str, body: QuestionBody, post: Post, seconds: float
    ) -> None:
        """Store and show a question that expires after `seconds`. Call this in the transaction that suspends the run.

        The run is woken when the question is closed for any reason, or at once if there is nobody to ask.
        """
        mask = self._services.secrets.mask
        message = self._services.get(Outbox).render(Address("", ""), post)
        masked = replace(body, subject=mask(body.subject), choices=tuple(map(mask, body.choices)), message=message)
        tx.run(
            "INSERT INTO questions (id, run, call, body, expires_at) VALUES (?, ?, ?, ?, ?)",
            question_id,
            run.id,
            call,
            records.dump(masked),
            time.time() + seconds,
        )
        if body.approval and (mentions := self._mention_approvers(tx, run, body)):
            post = replace(post, text=lines(post.text, mentions))
        if self._show(tx, run, question_id, body, post):
            tx.after_commit(self._asked.set)
        else:
            tx.run("UPDATE questions SET state = 'withdrawn' WHERE id = ?", question_id)
            self._services.get(RunQueue).wake(tx, run.id)

    def wake_if_closed(self, tx: Tx, question_id: str) -> None:
        """Wake the question's run if the question is no longer open.

        Call this when suspending a run again that something else woke, such as the end of a subagent, while its
        question was open.
        """
        question = get(tx, question_id)
        if question and question.state is not QuestionState.OPEN:
            self._services.get(RunQueue).wake(tx, question.run)

    def answer(self, tx: Tx, question: Question, answer: str, outcome: Text) -> None:
        """Store the answer and wake the run. In the chat, `outcome` replaces the question's buttons."""
        tx.run("UPDATE questions SET answer = ? WHERE id = ?", self._services.secrets.mask(answer), question.id)
        self._close(tx, question, QuestionState.ANSWERED, outcome)

    def answer_with_text(self, tx: Tx, question: Question, text: str, caller: Caller) -> bool:
        """Answer with free text or a choice's number. Return False if this caller may not answer it that way."""
        run = rows.get(tx, question.run)
        assert run is not None
        # The run acts on the answer with its caller's role, so only that caller or an admin may give it.
        may_answer = caller.id == run.spec.caller.id or (caller.is_admin and not question.body.only_caller)
        if question.body.approval or not may_answer:
            return False
        numbered = {str(number): choice for number, choice in enumerate(question.body.choices, 1)}
        chosen = numbered.get(text.strip().rstrip("."))
        outcome = Phrase("Answered: {answer}", answer=chosen) if chosen else Phrase("Answered.")
        self.answer(tx, question, chosen or text, outcome)
        return True

    def answer_in_session(self, tx: Tx, session: str, text: str, caller: Caller) -> bool:
        """Use a message as the answer to the session's open question, if possible. Return whether it was used."""
        query = """
            SELECT q.* FROM runs r JOIN questions q ON q.run = r.id
            WHERE r.session = ? AND r.state IN ('waiting', 'running') AND q.state = 'open'
            AND NOT coalesce(json_extract(q.body, '$.approval'), 0)
        """
        row = tx.one(query, session) if text.strip() else None
        return row is not None and self.answer_with_text(tx, _from_row(row), text, caller)

    def withdraw(self, tx: Tx, run: Run, call: str | None = None) -> None:
        """Close the open questions of a run that has ended, or of one of its calls."""
        query = "SELECT * FROM questions WHERE run = ? AND state = 'open' AND call = coalesce(?, call)"
        for row in tx.all(query, run.id, call):
            self._close(
                tx, _from_row(row), QuestionState.WITHDRAWN, Phrase("Cancelled: the task that asked has ended.")
            )

    def withdraw_where(self, tx: Tx, is_stopped: Callable[[Run], bool]) -> None:
        """Close the open questions of these runs. A run that has ended has one if a process that it left is asking."""
        for run_id in {question.run for question in list_open(tx)}:
            if (run := rows.get(tx, run_id)) and is_stopped(run):
                self.withdraw(tx, run)

    async def serve(self) -> None:
        """Expire questions when their time is up, until cancelled."""

        async def check() -> float | None:
            due = await retry_storage(lambda: self._services.db.write(self._expire))
            return None if due is None else due - time.time()

        await check_repeatedly(check, self._asked)

    def _mention_approvers(self, tx: Tx, run: Run, body: QuestionBody) -> Text:
        """Return mentions of the people who can answer a request, if it is shown in a room."""
        root = rows.get(tx, run.root) if run.root else None
        caller, at = run.spec.caller, run.spec.origin or (root.spec.origin if root else None)
        if at is None or at.direct:
            return ""
        if body.for_caller or caller.is_admin:
            return mention(caller.id, caller.name)
        return mention_admins(self._services, tx, at)

    def _expire(self, tx: Tx) -> float | None:
        """Close the questions whose time is up, and return when the next one expires."""
        for row in tx.all("SELECT * FROM questions WHERE state = 'open' AND expires_at <= ?", time.time()):
            self._close(tx, _from_row(row), QuestionState.EXPIRED, Phrase("Expired: nobody answered in time."))
        due: float | None = tx.value("SELECT min(expires_at) FROM questions WHERE state = 'open'")
        return due

    def _close(self, tx: Tx, question: Question, state: QuestionState, outcome: Text) -> None:
        tx.run("UPDATE questions SET state = ? WHERE id = ?", state, question.id)
        run, body = rows.get(tx, question.run), question.body
        assert run is not None
        post = Post(lines(block(body.subject) if body.approval else body.subject, italic(outcome)))
        self._show(tx, run, question.id, body, post)
        self._services.get(RunQueue).wake(tx, run.id)

    def _show(self, tx: Tx, run: Run, question_id: str, body: QuestionBody, post: Post) -> bool:
        """Post the question through the run's source. Return False if there is nobody to show it to.

        A member's approval request in a private chat is also forwarded to the admins, who could not see it there.
        """
        services, origin, slot = self._services, run.spec.origin, SLOT_PREFIX + question_id
        if not source_of(services, run).notify(tx, run, post, slot=slot):
            return False
        if body.approval and not body.for_caller and origin and origin.direct and not run.spec.caller.is_admin:
            forward_approval_request(services, tx, services.get(Outbox).render(origin, post), slot)
        return True


def _from_row(row: Row) -> Question:
    body = records.load(QuestionBody, row["body"])
    return Question(row["id"], row["run"], body, QuestionState(row["state"]), row["answer"], row["expires_at"])
