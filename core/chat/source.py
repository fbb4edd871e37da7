"""Where a chat's runs are shown, and their answers delivered."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from core.base.text import Markdown, Phrase, italic, join_text
from core.chat import footer, progress
from core.chat.observer import ChatObserver, run_slot, with_reasoning
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.platforms.adapter import Reaction, is_append_only
from core.platforms.types import Address, Post
from core.runs.observer import RunObserver
from core.runs.run import OUT_OF_STEPS_ANSWER, OUT_OF_STEPS_NOTICE, Outcome, Run, RunResult, RunState
from core.runs.source import Source
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution
    from core.settings.chat import Display


class ChatSource(Source):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._observers: WeakValueDictionary[str, ChatObserver] = WeakValueDictionary()  # by session
        self._runs_marked_seen: set[int] = set()  # runs whose question this process has marked as seen

    async def create_observer(self, execution: Execution) -> RunObserver:
        if (to := execution.spec.origin) is None:
            return RunObserver()
        watcher = self._observers[execution.session.id] = ChatObserver(execution, to)
        if execution.spec.attended and execution.run.id not in self._runs_marked_seen:
            self._runs_marked_seen.add(execution.run.id)
            self.services.get(Sender).react(to, Reaction.SEEN)
        return watcher

    def update_display(self, session: str, display: Display) -> None:
        """A command has changed how the session is shown, and a turn may be running."""
        if watcher := self._observers.get(session):
            watcher.display = display

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        if (to := run.spec.origin) is None:
            return
        tx.after_commit(partial(self._on_run_ended, run, to, result))
        if result.answer:
            self._post_answer(tx, run, to, result)
        elif result.outcome not in (Outcome.STOPPED, Outcome.JOINED):
            self.services.get(Outbox).put(tx, to, Post(result.cause), slot=run_slot(run, run.step))
        elif run.state is not RunState.QUEUED:  # `/stop` answers for itself
            self.services.get(Outbox).remove(tx, to, run_slot(run, run.step))
        if not result.answer and run.step:
            self.services.get(Outbox).remove(tx, to, run_slot(run, "progress"))
        self._remove_slots(tx, to, run_slot(run, "note"))
        if not result.answer and not self._active_observer(run):  # a watcher settles its own panels
            self._remove_slots(tx, to, run_slot(run, "panel:"))

    def _post_answer(self, tx: Tx, run: Run, to: Address, result: RunResult) -> None:
        assert result.answer is not None
        services, answer, session = self.services, result.answer, sessions.get(tx, run.session)
        display = services.profile.settings.display_for(to.platform, session.options.get("display"))
        steps = progress.load_finished_calls(tx, run) if run.step else []
        were_shown = is_append_only(services.adapters.get(to.platform))
        if record := progress.render([] if were_shown else steps, display, services.secrets):
            services.get(Outbox).put(tx, to, Post(record), slot=run_slot(run, "progress"))
        said = OUT_OF_STEPS_NOTICE if answer.text == OUT_OF_STEPS_ANSWER else Markdown(answer.text)
        parts = (
            with_reasoning(said, answer.reasoning, display, services.secrets),
            italic(Phrase("(cut off at the model's output limit)")) if answer.cut_short else "",
            footer.render_failed_writes(steps) if display.file_mutation_verifier else "",
            footer.render_footer(services, tx, run, session, answer, display.runtime_footer),
        )
        services.get(Outbox).put(tx, to, Post(join_text("\n\n", filter(None, parts))), slot=run_slot(run, run.step))
        if run.step and not record:
            services.get(Outbox).remove(tx, to, run_slot(run, "progress"))

    def _remove_slots(self, tx: Tx, to: Address, prefix: str) -> None:
        starting = "slot >= ?1 AND slot < ?1 || char(1114111)"
        query = f"SELECT slot FROM shown WHERE {starting} UNION SELECT slot FROM outbox WHERE {starting}"
        for (slot,) in tx.all(query, prefix):
            self.services.get(Outbox).remove(tx, to, slot)

    def _active_observer(self, run: Run) -> ChatObserver | None:
        watcher = self._observers.get(run.session)
        return watcher if watcher and watcher.run.id == run.id and not watcher.is_closed else None

    def _on_run_ended(self, run: Run, to: Address, result: RunResult) -> None:
        if watcher := self._active_observer(run):
            watcher.stop_previews()
        if run.id in self._runs_marked_seen or result.outcome is Outcome.JOINED:
            self._runs_marked_seen.discard(run.id)
            went_well = result.answer or result.outcome is Outcome.JOINED
            self.services.get(Sender).react(to, Reaction.DONE if went_well else Reaction.FAILED)
