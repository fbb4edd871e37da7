"""`/background`: a run in a session of its own, whose answer goes to the chat that started it."""

from core.base.errors import UserError
from core.base.text import Markdown, Phrase, italic, lines, truncate_line
from core.chat import turns
from core.delivery.outbox import Outbox
from core.models.messages import User
from core.platforms.types import Post
from core.runs.leftovers import stop_processes
from core.runs.queue import Pool, RunQueue
from core.runs.run import Outcome, Run, RunResult, RunSpec, SourceKind
from core.runs.source import Source
from core.services import Services
from core.sessions import sessions
from core.sessions.inbox_event import InboxEvent
from core.settings.effective import agent_at
from core.storage.sqlite import Tx


def start(services: Services, tx: Tx, inbox_event: InboxEvent, prompt: User) -> None:
    """Queue a background task with the conversation's model and personality."""
    settings, caller = services.profile.settings, inbox_event.caller
    pool = Pool(f"background:{caller.id}", settings.delegation.background_limit or 1)
    limit = settings.message_limits.queued
    if tx.value("SELECT count(*) FROM runs WHERE state != 'ended' AND pool = ?", pool.name) >= limit:
        raise UserError("You have {count} background tasks already. Wait for one to end.", count=limit)
    if inbox_event.mark_done(tx):
        parent = inbox_event.load_session(tx)
        session = sessions.create(tx, caller.id, inbox_event.audience, parent=parent.id)
        sessions.set_options(tx, session, personality=parent.options.get("personality"))
        details = turns.spec_overrides(services, inbox_event.to)
        details["instructions"] = agent_at(settings, inbox_event.to).prompt
        spec = RunSpec(
            SourceKind.BACKGROUND, caller, prompt, inbox_event.to, model=parent.choice, attended=False, **details
        )
        services.get(RunQueue).enqueue(tx, session, spec, pool=pool)
        # Queued in the same transaction as the run, so that it cannot arrive after the result.
        services.get(Outbox).put(
            tx, inbox_event.to, Post(Phrase("Started in the background. The result will come here."))
        )


class BackgroundSource(Source):
    """Posts a background task's result to the chat that started it."""

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        stop_processes(self.services, tx, run)
        if result.outcome is not Outcome.STOPPED:
            heading = italic(Phrase("Background task: {task}", task=truncate_line(run.spec.prompt.text)))
            self.notify(tx, run, Post(lines(heading, Markdown(result.answer.text) if result.answer else result.cause)))
