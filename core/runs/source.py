"""Where runs come from and where their results go. A chat, a card, a job and a parent run are each a source."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.chat.vocabulary import Address, Post
from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta
from core.runs.run import Ending, Run
from core.services import Services
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.chat.visit import Visit


class Watcher:
    """Sees one stretch of a run, from when it starts or resumes until it ends, waits or is cut off."""

    def heard(self, delta: Delta) -> None:
        """Called for every token."""

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        """An answer that is not the last is being stored."""

    def tool_started(self, call: ToolCall) -> None:
        pass

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        pass

    def close(self) -> None:
        pass


class Scribe(Watcher):
    """Writes down what a run says and does, for someone who follows it in a log."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        if answer.text:
            self.write(answer.text)

    def tool_started(self, call: ToolCall) -> None:
        self.write(f"> {call.name} {call.arguments}")

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        self.write(f"< {call.name}{' failed' * result.failed}: {result.text}")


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
            self.services.outbox.put(tx, run.work.origin, post, slot=slot)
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
