"""A card as a source of runs: its worker's log, its last chance to settle the card, and its way to the chat."""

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

from core.board import goals
from core.board.cards import Card
from core.board.desk import DISPATCHER, Actor, Board, Desk
from core.board.service import BoardService
from core.chat.vocabulary import Address, Post
from core.delivery.outbox import Outbox
from core.models.messages import Assistant, User
from core.models.model import Delta
from core.runs.observer import Scribe, Watcher
from core.runs.run import Ending, Run, RunOver
from core.runs.source import Source
from core.services import Services
from core.storage import records
from core.storage.doorbell import Doorbell
from core.storage.sqlite import Tx
from core.tasks import persistently
from core.text import Phrase, code, lines, plain

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.chat.visit import Visit

_REMINDER = "The card is still open. Call kanban_complete with your summary, or kanban_block with what you need."
_LOGGED_CHARACTERS = 2000


@dataclass
class Activity:
    """What this process knows of a worker that it drives."""

    at: float = field(default_factory=time.monotonic)
    card: Card | None = None  # as it was when the lease was last known to hold; None whenever the run has paused
    is_finishing: bool = False  # it is settling its own card, and will then end by itself

    def stir(self) -> None:
        self.at = time.monotonic()


class CardSource(Source):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.doorbell = Doorbell(services.home.runtime / "workers")  # a worker has ended or has something to say
        self.activity: defaultdict[int, Activity] = defaultdict(Activity)  # by run

    def card_of(self, turn: Turn) -> Card:
        card = self.activity[turn.run.id].card
        assert card is not None
        return card

    def board_of(self, turn: Turn) -> Board:
        """The worker's board. It refuses every write once the attempt is over."""
        card = self.card_of(turn)
        actor = replace(Actor.behind(card, turn.profile.name), card=card.id, attempt=card.attempt)
        return Board(self.services.get(BoardService).store, card.board, actor)

    async def take_reply(self, slot: str, visit: Visit) -> bool:
        from core.board.replies import take_reply

        return await take_reply(self.services, visit, slot)

    async def watch(self, turn: Turn) -> Watcher:
        activity = self.activity[turn.run.id]
        if activity.card is None:  # it resumes after a wait or a crash, and may have lost the card meanwhile
            query = "SELECT board, card, attempt FROM card_workers WHERE run = ?"
            for slug, card, attempt in await self.services.db.all(query, turn.run.id):
                board = Board(
                    self.services.get(BoardService).store, slug, replace(DISPATCHER, card=card, attempt=attempt)
                )
                activity.card = await persistently(partial(board.write, own_card))
        if activity.card is None:
            raise RunOver
        self.log(activity.card.board, activity.card.id, f"run {activity.card.attempt} as {turn.profile.name}")
        return _Logged(self, activity, activity.card)

    async def review(self, turn: Turn, answer: Assistant) -> str | None:
        if (card := self.card_of(turn)).goal_turns:
            return await goals.review(turn, self.board_of(turn), card, answer.text)
        last_said = next(entry for entry in reversed(turn.entries) if isinstance(entry, User))
        return None if last_said.preface == _REMINDER else _REMINDER

    def tell(self, tx: Tx, run: Run, post: Post, *, slot: str | None = None) -> bool:
        for board, card in tx.all("SELECT board, card FROM card_workers WHERE run = ?", run.id):
            heading = Phrase("From the worker on {card} ({profile}):", card=code(card), profile=run.work.profile)
            parcel = self.services.get(Outbox).wrap(
                Address("", ""), replace(post, text=lines(heading, post.text), files=())
            )
            row = (run.id, slot or os.urandom(8).hex(), records.dump(parcel))
            tx.run("INSERT INTO card_posts (run, slot, parcel) VALUES (?, ?, ?)", *row)
            self.log(board, card, plain(post.text))
            tx.after_commit(self.doorbell.ring)
            return True
        return False

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        cause = self.services.secrets.mask(plain(ending.cause))
        for board, card in tx.all(
            "UPDATE card_workers SET cause = ? WHERE run = ? RETURNING board, card", cause, run.id
        ):
            self.log(board, card, f"ended ({ending.outcome}): {ending.answer.text if ending.answer else cause}")
        tx.after_commit(self.doorbell.ring)

    def log(self, board: str, card: str, text: str) -> None:
        settings, path = self.services.profile.settings.kanban, self.services.get(BoardService).folders.log(board, card)
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.services.secrets.mask(text)[:_LOGGED_CHARACTERS]}"
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("ab") as file:
                is_full = (
                    file.tell() + file.write(f"{line}\n".encode(errors="replace")) > settings.worker_log_rotate_bytes
                )
            if is_full:
                _rotate(path, settings.worker_log_backup_count)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s: %s", path, error)


def _rotate(path: Path, copies: int) -> None:
    RotatingFileHandler(path, backupCount=copies, delay=True).doRollover()
    path.write_bytes(b"")


def card_source(services: Services) -> CardSource:
    source = services.get(CardSource)
    assert isinstance(source, CardSource)
    return source


async def own_card(desk: Desk) -> Card:
    return await desk.see(desk.actor.card)


class _Logged(Scribe):
    def __init__(self, source: CardSource, activity: Activity, card: Card) -> None:
        self._source, self._activity, self._card = source, activity, card
        activity.stir()

    def heard(self, delta: Delta) -> None:
        self._activity.stir()

    def close(self) -> None:
        self._activity.card = None

    def write(self, text: str) -> None:
        self._activity.stir()
        self._source.log(self._card.board, self._card.id, text)
