"""Where runs come from and where their results go. A chat, a card, a job and a parent run are each a source."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from core.base.text import Text
from core.delivery.outbox import Outbox
from core.delivery.undelivered import Failure
from core.models.messages import Assistant
from core.platforms.types import Address, Post
from core.runs.observer import RunObserver
from core.runs.run import Run, RunResult, SourceKind
from core.services import Services
from core.sessions import sessions
from core.sessions.delivery_reports import report_outcome
from core.sessions.inbox_event import InboxEvent
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution


class Source:
    """Shows the progress of one kind of run and handles its result. There is one subclass for each `SourceKind`.

    Methods that take a `Tx` run on the database's thread, in whichever process writes the change.
    """

    def __init__(self, services: Services) -> None:
        self.services = services

    async def create_observer(self, execution: Execution) -> RunObserver:
        """Return the observer for an execution that is about to start. Raising a `UserError` fails the run."""
        return RunObserver()

    async def review_answer(self, execution: Execution, answer: Assistant) -> str | None:
        """Check a final answer. Return None to accept it, or a message that tells the model why it must continue."""
        return None

    def notify(self, tx: Tx, run: Run, post: Post, *, slot: str | None = None) -> bool:
        """Show a question or a notice to whoever the run is for. Return False if there is nobody."""
        if run.spec.origin:
            audience = sessions.get(tx, run.session).audience
            self.services.get(Outbox).put(tx, run.spec.origin, post, slot=slot, audience=audience)
        return run.spec.origin is not None

    async def handle_reply(self, slot: str, inbox_event: InboxEvent) -> bool:
        """Handle a reply to this source's message in `slot`. Return False to pass the reply on to the agent."""
        return False

    async def reply_context(self, slot: str, inbox_event: InboxEvent) -> str:
        """Return what the model should know when someone replies to this source's message in `slot`."""
        return ""

    def on_delivered(self, tx: Tx, slot: str, to: Address, failure: str | None) -> None:
        """Called when this source's post to `slot` has been delivered, or with the reason why it never will be."""

    def postpone(self, tx: Tx, run: Run, cause: Text) -> bool:
        """Called when the run's model is unavailable. Return True to make the run wait until this source wakes it."""
        return False

    def describe_undelivered(self, tx: Tx, slot: str) -> Text | None:
        """Return the first line of the notice that this source's post failed. It must name the work by id alone."""
        return None

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        """Handle a run's result. This is called once for each run, in the transaction that ends it."""
        raise NotImplementedError


def source_of(services: Services, run: Run) -> Source:
    return _get_source(services, run.spec.source)


def source_of_slot(services: Services, slot: str) -> Source | None:
    """Return the source that posted to `slot`. Only slots that are named `KIND:…` have one."""
    prefix = slot.partition(":")[0]
    return _get_source(services, SourceKind(prefix)) if prefix in tuple(SourceKind) else None


def report_delivery(services: Services, tx: Tx, row_id: int, slot: str, to: Address, failure: Failure | None) -> None:
    """Tell a slot's source that its post was delivered, or why it never will be. A failure is also told to a person."""
    if source := source_of_slot(services, slot):
        source.on_delivered(tx, slot, to, failure.cause if failure else None)
    report_outcome(services, tx, row_id, slot, failure, partial(_describe_undelivered, services))


def _describe_undelivered(services: Services, tx: Tx, slot: str) -> Text | None:
    source = source_of_slot(services, slot)
    return source.describe_undelivered(tx, slot) if source else None


def _get_source(services: Services, kind: SourceKind) -> Source:
    source: Source = services.get(services.source_class(kind))
    return source
