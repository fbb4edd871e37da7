"""Where runs come from and where their results go. A chat, a card, a job and a parent run are each a source."""

from core.agent.turn import Turn
from core.chat.visit import Visit
from core.chat.vocabulary import Address, Post
from core.delivery.outbox import Outbox
from core.models.messages import Assistant
from core.runs.observer import Watcher
from core.runs.run import Ending, Run, SourceKind
from core.services import Services
from core.storage.sqlite import Tx


class Source:
    """Methods that take a `Tx` run on the database's thread, in whichever process writes the change."""

    def __init__(self, services: Services) -> None:
        self.services = services

    async def watch(self, turn: Turn) -> Watcher:
        """Called before each stretch. A `Refusal` fails the run."""
        return Watcher()

    async def review(self, turn: Turn, answer: Assistant) -> str | None:
        """What the model must be told before this answer can be its last, if anything."""
        return None

    def tell(self, tx: Tx, run: Run, post: Post, *, slot: str | None = None) -> bool:
        """Put a question or a notice before whoever is behind the run. False if there is nobody."""
        if run.work.origin:
            self.services.get(Outbox).put(tx, run.work.origin, post, slot=slot)
        return run.work.origin is not None

    async def take_reply(self, slot: str, visit: Visit) -> bool:
        """Whether a reply to the message that this source put in `slot` is for the source, and not for the agent."""
        return False

    def background(self, tx: Tx, slot: str, visit: Visit) -> str:
        """What the model should know when someone replies to the message that this source put in `slot`."""
        return ""

    def delivered(self, tx: Tx, slot: str, to: Address, failure: str | None) -> None:
        """The platform has taken what this source put in `slot`, or never will."""

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        """Called once for each run, in the transaction that ends it."""
        raise NotImplementedError


def source_of(services: Services, run: Run) -> Source:
    return _get_source(services, run.work.source)


def source_of_slot(services: Services, slot: str) -> Source | None:
    """Return the source that posted to `slot`. Only slots that are named `KIND:…` have one."""
    prefix = slot.partition(":")[0]
    return _get_source(services, SourceKind(prefix)) if prefix in tuple(SourceKind) else None


def report_delivery(services: Services, tx: Tx, slot: str, to: Address, failure: str | None) -> None:
    """Tell a slot's source that its post was delivered, or why it never will be."""
    if source := source_of_slot(services, slot):
        source.delivered(tx, slot, to, failure)


def _get_source(services: Services, kind: SourceKind) -> Source:
    source: Source = services.get(services.source_class(kind))
    return source
