"""Where a chat's runs are shown, and their answers delivered."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from core.chat import afterword, progress, sessions
from core.chat.adapter import Reaction, scrolls
from core.chat.vocabulary import Address, Post
from core.chat.watcher import ChatWatcher, slot_in, with_reasoning
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.runs.observer import Watcher
from core.runs.run import NOTHING_TO_SUM_UP, RAN_OUT, Ending, Outcome, Run, State
from core.runs.source import Source
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Markdown, Phrase, italic, joined

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.settings.chat import Display


class ChatSource(Source):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._watchers: WeakValueDictionary[str, ChatWatcher] = WeakValueDictionary()  # by session
        self._marked: set[int] = set()  # runs whose question this process has marked as seen

    async def watch(self, turn: Turn) -> Watcher:
        if (to := turn.work.origin) is None:
            return Watcher()
        watcher = self._watchers[turn.session.id] = ChatWatcher(turn, to)
        if turn.work.attended and turn.run.id not in self._marked:
            self._marked.add(turn.run.id)
            self.services.get(Sender).react(to, Reaction.SEEN)
        return watcher

    def redisplay(self, session: str, display: Display) -> None:
        """A command has changed how the session is shown, and a turn may be running."""
        if watcher := self._watchers.get(session):
            watcher.display = display

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        if (to := run.work.origin) is None:
            return
        tx.after_commit(partial(self._ended, run, to, ending))
        if ending.answer:
            self._answer(tx, run, to, ending)
        elif ending.outcome not in (Outcome.STOPPED, Outcome.JOINED):
            self.services.get(Outbox).put(tx, to, Post(ending.cause), slot=slot_in(run, run.step))
        elif run.state is not State.QUEUED:  # `/stop` answers for itself
            self.services.get(Outbox).remove(tx, to, slot_in(run, run.step))
        if not ending.answer and run.step:
            self.services.get(Outbox).remove(tx, to, slot_in(run, "progress"))
        self._remove_all(tx, to, slot_in(run, "note"))
        if not ending.answer and not self._watching(run):  # a watcher settles its own panels
            self._remove_all(tx, to, slot_in(run, "panel:"))

    def _answer(self, tx: Tx, run: Run, to: Address, ending: Ending) -> None:
        assert ending.answer is not None
        services, answer, session = self.services, ending.answer, sessions.get(tx, run.session)
        display = services.profile.settings.display_on(to.platform, session.options.get("display"))
        steps = progress.steps_of(tx, run) if run.step else []
        were_shown = scrolls(services.adapters.get(to.platform))
        if record := progress.drawn([] if were_shown else steps, display, services.secrets):
            services.get(Outbox).put(tx, to, Post(record), slot=slot_in(run, "progress"))
        said = RAN_OUT if answer.text == NOTHING_TO_SUM_UP else Markdown(answer.text)
        parts = (
            with_reasoning(said, answer.reasoning, display, services.secrets),
            italic(Phrase("(cut off at the model's output limit)")) if answer.cut_short else "",
            afterword.failed_writes(steps) if display.file_mutation_verifier else "",
            afterword.footer(services, tx, run, session, answer, display.runtime_footer),
        )
        services.get(Outbox).put(tx, to, Post(joined("\n\n", filter(None, parts))), slot=slot_in(run, run.step))
        if run.step and not record:
            services.get(Outbox).remove(tx, to, slot_in(run, "progress"))

    def _remove_all(self, tx: Tx, to: Address, prefix: str) -> None:
        starting = "slot >= ?1 AND slot < ?1 || char(1114111)"
        query = f"SELECT slot FROM shown WHERE {starting} UNION SELECT slot FROM outbox WHERE {starting}"
        for (slot,) in tx.all(query, prefix):
            self.services.get(Outbox).remove(tx, to, slot)

    def _watching(self, run: Run) -> ChatWatcher | None:
        watcher = self._watchers.get(run.session)
        return watcher if watcher and watcher.run.id == run.id and not watcher.is_closed else None

    def _ended(self, run: Run, to: Address, ending: Ending) -> None:
        if watcher := self._watching(run):
            watcher.fall_silent()
        if run.id in self._marked or ending.outcome is Outcome.JOINED:
            self._marked.discard(run.id)
            went_well = ending.answer or ending.outcome is Outcome.JOINED
            self.services.get(Sender).react(to, Reaction.DONE if went_well else Reaction.FAILED)
