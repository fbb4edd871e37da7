"""The source of turns: shows each one in its chat, and posts its answer there."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from core.base.text import Markdown, Phrase, italic, join_text
from core.chat import footer, progress
from core.chat.backlog_signal import BacklogSignal
from core.chat.observer import ChatObserver, run_slot, with_reasoning
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.platforms.adapter import Reaction, is_append_only
from core.platforms.types import Address, Post
from core.runs import silence
from core.runs.observer import RunObserver
from core.runs.run import OUT_OF_STEPS_ANSWER, OUT_OF_STEPS_NOTICE, Outcome, Run, RunResult, RunState
from core.runs.source import Source
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution
    from core.settings.chat import Display


_EMPTY_ANSWER = "{model} sent an empty answer."


class ChatSource(Source):
    """The `Source` of the runs that chat messages start."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._observers: WeakValueDictionary[str, ChatObserver] = WeakValueDictionary()  # by session
        self._runs_marked_seen: set[int] = set()  # runs whose message this process has reacted to as seen

    async def create_observer(self, execution: Execution) -> RunObserver:
        if (to := execution.spec.origin) is None:
            return RunObserver()
        observer = self._observers[execution.session.id] = ChatObserver(execution, to)
        if execution.spec.attended and not execution.spec.may_ignore and execution.run.id not in self._runs_marked_seen:
            self._runs_marked_seen.add(execution.run.id)
            self.services.get(Sender).react(to, Reaction.SEEN)
        return observer

    def update_display(self, session: str, display: Display) -> None:
        """Apply new display settings to the session's running turn, if it has one."""
        if observer := self._observers.get(session):
            observer.display = display

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        """Post the answer, or the cause of the failure, and remove the run's temporary posts."""
        if (to := run.spec.origin) is None:
            return
        is_silent = _is_silent(run, result)
        has_reacted = is_silent and _has_reacted(tx, run)
        tx.after_commit(partial(self._on_run_ended, run, to, result, has_reacted=has_reacted))
        if is_silent:
            # In private nobody else could be meant, so the person must get some response.
            needs_words = to.direct and not (has_reacted or run.spec.may_ignore)
            post = Post(Phrase("I have nothing to add.") if needs_words else "")
            self.services.get(Outbox).put(tx, to, post, slot=run_slot(run, run.step))
        elif result.answer:
            self._post_answer(tx, run, to, result)
        elif result.outcome not in (Outcome.STOPPED, Outcome.JOINED):
            self.services.get(Outbox).put(tx, to, Post(result.cause), slot=run_slot(run, run.step))
        elif run.state is not RunState.QUEUED:  # only the preview goes, because `/stop` posts its own reply
            self.services.get(Outbox).remove(tx, to, run_slot(run, run.step))
        if (is_silent or not result.answer) and run.step:
            self.services.get(Outbox).remove(tx, to, run_slot(run, "progress"))
        self._remove_slots(tx, to, run_slot(run, "note"))
        if not result.answer and not self._active_observer(run):  # an observer finishes its own panels
            self._remove_slots(tx, to, run_slot(run, "panel:"))

    def _post_answer(self, tx: Tx, run: Run, to: Address, result: RunResult) -> None:
        assert result.answer is not None
        services, answer, session = self.services, result.answer, sessions.get(tx, run.session)
        display = services.profile.settings.display_for(to.platform, session.options.get("display"))
        calls = progress.load_finished_calls(tx, run) if run.step else []
        calls_were_shown = is_append_only(services.adapters.get(to.platform))
        if call_list := progress.render([] if calls_were_shown else calls, display, services.secrets):
            services.get(Outbox).put(tx, to, Post(call_list), slot=run_slot(run, "progress"))
        text = OUT_OF_STEPS_NOTICE if answer.text == OUT_OF_STEPS_ANSWER else Markdown(answer.text)
        parts = (
            with_reasoning(text, answer.reasoning, display, services.secrets),
            italic(Phrase("(cut off at the model's output limit)")) if answer.cut_short else "",
            footer.render_failed_writes(calls) if display.file_mutation_verifier else "",
            footer.render_footer(services, tx, run, session, answer, display.runtime_footer),
        )
        post = Post(join_text("\n\n", filter(None, parts)))
        services.get(Outbox).put(tx, to, post, slot=run_slot(run, run.step), audience=session.audience)
        if run.step and not call_list:
            services.get(Outbox).remove(tx, to, run_slot(run, "progress"))

    def _remove_slots(self, tx: Tx, to: Address, prefix: str) -> None:
        """Remove every shown or queued post whose slot starts with `prefix`."""
        has_prefix = "slot >= ?1 AND slot < ?1 || char(1114111)"
        query = f"SELECT slot FROM shown WHERE {has_prefix} UNION SELECT slot FROM outbox WHERE {has_prefix}"
        for (slot,) in tx.all(query, prefix):
            self.services.get(Outbox).remove(tx, to, slot)

    def _active_observer(self, run: Run) -> ChatObserver | None:
        observer = self._observers.get(run.session)
        return observer if observer and observer.run.id == run.id and not observer.is_closed else None

    def _on_run_ended(self, run: Run, to: Address, result: RunResult, *, has_reacted: bool) -> None:
        """Stop the previews, and react to the message with the run's outcome."""
        self.services.get(BacklogSignal).on_turn_ended()
        if observer := self._active_observer(run):
            observer.stop_previews()
        was_marked_seen = run.id in self._runs_marked_seen
        self._runs_marked_seen.discard(run.id)
        if (was_marked_seen or result.outcome is Outcome.JOINED) and not (has_reacted or run.spec.may_ignore):
            succeeded = result.answer or result.outcome is Outcome.JOINED
            self.services.get(Sender).react(to, Reaction.DONE if succeeded else Reaction.FAILED)


def _is_silent(run: Run, result: RunResult) -> bool:
    """Return whether the model chose to say nothing. Some do that with an empty answer, which is otherwise an error."""
    if result.answer:
        return silence.is_silent(result.answer.text)
    return run.spec.may_ignore and isinstance(result.cause, Phrase) and result.cause.template == _EMPTY_ANSWER


def _has_reacted(tx: Tx, run: Run) -> bool:
    return any(status.call.name == "react" and not status.failed for status in progress.load_finished_calls(tx, run))
