"""The source of workers' runs. It logs them, reminds them to finish their cards, and passes on their questions."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.text import Phrase, code, lines, plain_text, truncate
from core.delivery.outbox import Outbox
from core.kanban.cards.card import Card
from core.kanban.cards.transaction import DISPATCHER, Actor, Board, BoardTx
from core.kanban.chat.replies import describe_finished_card, take_reply
from core.kanban.dispatch import goals
from core.kanban.service import BoardService
from core.models.messages import Assistant, User
from core.models.model import Delta
from core.platforms.types import Address, Post
from core.runs.observer import LoggingObserver, RunObserver
from core.runs.run import Run, RunEnded, RunResult
from core.runs.source import Source
from core.services import Services
from core.storage import records
from core.storage.notifier import Notifier
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage

if TYPE_CHECKING:
    from core.runs.execution import Execution
    from core.sessions.inbox_event import InboxEvent

_REMINDER = "The card is still open. Call kanban_complete with your summary, or kanban_block with what you need."
_MAX_LOG_LINE_LENGTH = 2000


@dataclass
class WorkerActivity:
    """What this process knows about a worker that it runs."""

    last_active: float = field(default_factory=time.monotonic)
    card: Card | None = None  # as of the last lease check; None between executions
    is_finishing: bool = False  # it is completing or blocking its card, and will then end by itself

    def touch(self) -> None:
        self.last_active = time.monotonic()


class CardSource(Source):
    """Connects a worker's run to its card."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.notifier = Notifier(services.home.runtime / "workers")  # signals that a worker ended or posted
        self.activity: defaultdict[int, WorkerActivity] = defaultdict(WorkerActivity)  # by run

    def card_of(self, execution: Execution) -> Card:
        card = self.activity[execution.run.id].card
        assert card is not None
        return card

    def board_of(self, execution: Execution) -> Board:
        """Return the worker's board, which rejects every write once the attempt has ended."""
        card = self.card_of(execution)
        actor = replace(Actor.owner_of(card, execution.profile.name), card=card.id, attempt=card.attempt)
        return Board(self.services.get(BoardService).store, card.board, actor)

    async def handle_reply(self, slot: str, inbox_event: InboxEvent) -> bool:
        return await take_reply(self.services, inbox_event, slot)

    async def reply_context(self, slot: str, inbox_event: InboxEvent) -> str:
        return await describe_finished_card(self.services, inbox_event, slot)

    async def create_observer(self, execution: Execution) -> RunObserver:
        activity = self.activity[execution.run.id]
        if activity.card is None:  # it resumes after a wait or a crash, and may have lost the card meanwhile
            query = "SELECT board, card, attempt FROM card_workers WHERE run = ?"
            for slug, card, attempt in await self.services.db.all(query, execution.run.id):
                board = Board(
                    self.services.get(BoardService).store, slug, replace(DISPATCHER, card=card, attempt=attempt)
                )
                activity.card = await retry_storage(partial(board.write, own_card))
        if activity.card is None:
            raise RunEnded
        self.log(activity.card.board, activity.card.id, f"run {activity.card.attempt} as {execution.profile.name}")
        return _WorkerLogObserver(self, activity, activity.card)

    async def review_answer(self, execution: Execution, answer: Assistant) -> str | None:
        if (card := self.card_of(execution)).goal_turns:
            return await goals.review(execution, self.board_of(execution), card, answer.text)
        last_prompt = next(entry for entry in reversed(execution.entries) if isinstance(entry, User))
        return None if last_prompt.preface == _REMINDER else _REMINDER

    def notify(self, tx: Tx, run: Run, post: Post, *, slot: str | None = None) -> bool:
        """Store a worker's post. The next tick publishes it on the board, for the chats that follow the card."""
        worker = tx.one("SELECT board, card FROM card_workers WHERE run = ?", run.id)
        if worker is None:
            return False
        board, card = worker
        heading = Phrase("From the worker on {card} ({profile}):", card=code(card), profile=run.spec.profile)
        with_heading = replace(post, text=lines(heading, post.text), files=())
        message = self.services.get(Outbox).render(Address("", ""), with_heading)  # the relay fills in each address
        row = (run.id, slot or os.urandom(8).hex(), records.dump(message))
        tx.run("INSERT INTO card_posts (run, slot, parcel) VALUES (?, ?, ?)", *row)
        self.log(board, card, plain_text(post.text))
        tx.after_commit(self.notifier.notify)
        return True

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        cause = self.services.secrets.mask(plain_text(result.cause))
        for board, card in tx.all(
            "UPDATE card_workers SET cause = ? WHERE run = ? RETURNING board, card", cause, run.id
        ):
            self.log(board, card, f"ended ({result.outcome}): {result.answer.text if result.answer else cause}")
        tx.after_commit(self.notifier.notify)

    def log(self, board: str, card: str, text: str) -> None:
        """Append a line to the card's log file, and rotate the file when it is full."""
        settings, path = self.services.profile.settings.kanban, self.services.get(BoardService).folders.log(board, card)
        line = (
            f"{time.strftime('%Y-%m-%d %H:%M:%S')} {truncate(self.services.secrets.mask(text), _MAX_LOG_LINE_LENGTH)}"
        )
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(f"{line}\n".encode(errors="replace"))
                is_full = file.tell() > settings.worker_log_rotate_bytes
            if is_full:
                _rotate(path, settings.worker_log_backup_count)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s: %s", path, error)


def _rotate(path: Path, copies: int) -> None:
    RotatingFileHandler(path, backupCount=copies, delay=True).doRollover()
    path.write_bytes(b"")


async def own_card(tx: BoardTx) -> Card:
    return await tx.get(tx.actor.card)


class _WorkerLogObserver(LoggingObserver):
    def __init__(self, source: CardSource, activity: WorkerActivity, card: Card) -> None:
        self._source, self._activity, self._card = source, activity, card
        activity.touch()

    def on_delta(self, delta: Delta) -> None:
        self._activity.touch()

    def close(self) -> None:
        self._activity.card = None

    def write(self, text: str) -> None:
        self._activity.touch()
        self._source.log(self._card.board, self._card.id, text)
