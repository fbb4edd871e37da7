"""A card as a source of runs: its worker's log, its last chance to settle the card, and its way to the chat."""

from __future__ import annotations

import logging
import os
import time
from dataclasses import replace
from functools import partial
from logging.handlers import RotatingFileHandler
from typing import TYPE_CHECKING

from core.board import crew, goals
from core.board.cards import Card
from core.board.desk import Actor, Board, Desk
from core.chat.vocabulary import Address, Post
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.models.model import Delta
from core.runs.run import Ending, Run
from core.runs.runner import RunOver
from core.runs.source import Source, Watcher
from core.services import Services
from core.storage import records
from core.storage.doorbell import Doorbell
from core.storage.sqlite import Tx
from core.tasks import persistently
from core.text import Phrase, code, lines, plain

if TYPE_CHECKING:
    from core.agent.turn import Turn

_REMINDER = "The card is still open. Call kanban_complete with your summary, or kanban_block with what you need."
_LOGGED_CHARACTERS = 2000


class CardSource(Source):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.doorbell = Doorbell(services.home.runtime / "workers")  # a worker has ended or has something to say
        self.active_at: dict[int, float] = {}  # by run
        self.unstarted: set[int] = set()  # runs whose card was claimed a moment ago, so needs no check
        self.finishing: set[int] = set()  # runs that are settling their own card, and then end by themselves

    async def board_of(self, turn: Turn) -> Board:
        """The worker's board. It refuses every write once the attempt is over."""
        worker = await self.services.db.read(partial(crew.behind, run_id=turn.run.id))
        if worker is None:
            raise RunOver
        actor = Actor(turn.caller, turn.profile.name, worker.chat, turn.session.direct, worker.card, worker.attempt)
        return Board(self.services.board.store, worker.board, actor)

    async def watch(self, turn: Turn) -> Watcher:
        board = await self.board_of(turn)
        if turn.run.id in self.unstarted:
            self.unstarted.remove(turn.run.id)
        else:  # it resumes after a wait or a crash, and may have lost the card meanwhile
            await persistently(partial(board.write, own_card))
        self.log(board.slug, board.actor.card, f"run {board.actor.attempt} as {turn.profile.name}")
        return _Logged(self, turn.run.id, board)

    async def review(self, turn: Turn, answer: Assistant) -> str | None:
        board = await self.board_of(turn)
        card = await persistently(partial(board.write, own_card))
        if card.goal_turns:
            return await goals.review(turn, board, card, answer.text)
        last_said = next(entry for entry in reversed(turn.entries) if isinstance(entry, User))
        return None if last_said.preface == _REMINDER else _REMINDER

    def tell(self, tx: Tx, run: Run, post: Post, *, slot: str | None = None) -> bool:
        if worker := crew.behind(tx, run.id):
            heading = Phrase("From the worker on {card} ({profile}):", card=code(worker.card), profile=run.work.profile)
            parcel = self.services.outbox.wrap(Address("", ""), replace(post, text=lines(heading, post.text), files=()))
            row = (run.id, slot or os.urandom(8).hex(), records.dump(parcel))
            tx.run("INSERT INTO card_posts (run, slot, parcel) VALUES (?, ?, ?)", *row)
            self.log(worker.board, worker.card, plain(post.text))
            tx.after_commit(self.doorbell.ring)
        return worker is not None

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        cause = self.services.secrets.mask(plain(ending.cause))
        for board, card in tx.all(
            "UPDATE card_workers SET cause = ? WHERE run = ? RETURNING board, card", cause, run.id
        ):
            self.log(board, card, f"ended ({ending.outcome}): {ending.answer.text if ending.answer else cause}")
        tx.after_commit(self.doorbell.ring)

    def log(self, board: str, card: str, text: str) -> None:
        settings, path = self.services.profile.settings.kanban, self.services.board.folders.log(board, card)
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.services.secrets.mask(text)[:_LOGGED_CHARACTERS]}"
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            size, copies = settings.worker_log_rotate_bytes, settings.worker_log_backup_count
            handler = RotatingFileHandler(path, maxBytes=size, backupCount=copies, encoding="utf-8", errors="replace")
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s: %s", path, error)
        else:
            handler.emit(logging.makeLogRecord({"msg": line}))
            handler.close()


def card_source(services: Services) -> CardSource:
    source = services.source("card")
    assert isinstance(source, CardSource)
    return source


async def own_card(desk: Desk) -> Card:
    return await desk.see(desk.actor.card)


class _Logged(Watcher):
    def __init__(self, source: CardSource, run_id: int, board: Board) -> None:
        self._source, self._run_id, self._board = source, run_id, board
        self._stir()

    def heard(self, delta: Delta) -> None:
        self._stir()

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        if answer.text:
            self._log(answer.text)

    def tool_started(self, call: ToolCall) -> None:
        self._log(f"> {call.name} {call.arguments}")

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        self._log(f"< {call.name}{' failed' * result.failed}: {result.text}")

    def _stir(self) -> None:
        self._source.active_at[self._run_id] = time.monotonic()

    def _log(self, text: str) -> None:
        self._stir()
        self._source.log(self._board.slug, self._board.actor.card, text)
