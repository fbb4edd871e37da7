"""`/background`: a turn in a session of its own, whose answer comes to the chat that asked."""

from core.chat import sessions, turns
from core.chat.visit import Visit
from core.chat.vocabulary import Post
from core.delivery.outbox import Outbox
from core.models.messages import User
from core.refusal import Refusal
from core.runs.leftovers import end_processes
from core.runs.queue import Pool, RunQueue
from core.runs.run import Ending, Outcome, Run, SourceKind, Work
from core.runs.source import Source
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Markdown, Phrase, excerpt, italic, lines


def start(services: Services, tx: Tx, visit: Visit, prompt: User) -> None:
    settings, caller = services.profile.settings, visit.caller
    pool, most = (
        Pool(f"background:{caller.id}", settings.delegation.background_limit or 1),
        settings.message_limits.queued,
    )
    if tx.value("SELECT count(*) FROM runs WHERE state != 'ended' AND pool = ?", pool.name) >= most:
        raise Refusal("You have {count} background tasks already. Wait for one to end.", count=most)
    if visit.settle(tx):
        here = sessions.get(tx, visit.session(tx))
        session = sessions.create(tx, caller.id, direct=visit.to.direct, parent=here.id)
        sessions.set_options(tx, session, personality=here.options.get("personality"))
        details = turns.work_at(services, visit.to)
        details["instructions"] = turns.channel_prompt(settings, visit.to)
        work = Work(SourceKind.BACKGROUND, caller, prompt, visit.to, model=here.choice, attended=False, **details)
        services.get(RunQueue).enqueue(tx, session, work, pool=pool)
        # With the run, so that it cannot arrive after the result.
        services.get(Outbox).put(tx, visit.to, Post(Phrase("Started in the background. The result will come here.")))


class BackgroundSource(Source):
    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        end_processes(self.services, tx, run)
        if ending.outcome is not Outcome.STOPPED:
            heading = italic(Phrase("Background task: {task}", task=excerpt(run.work.prompt.text)))
            self.tell(tx, run, Post(lines(heading, Markdown(ending.answer.text) if ending.answer else ending.cause)))
