"""The `Model` protocol, with its requests and stream deltas.

Retries, fallback, timeouts and mixtures are models that wrap other models.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from core.base.text import Text
from core.models.messages import Assistant, Message, Usage
from core.platforms.audience import Audience
from core.platforms.types import Post

DELEGATED = "delegation"  # as a `ModelChoice`'s provider, this selects the model in the `delegation` settings


@dataclass(frozen=True)
class ModelChoice:
    """A selection of model, provider and reasoning effort. An empty field is taken from the profile."""

    model: str = ""
    provider: str = ""
    effort: str = ""


@dataclass(frozen=True)
class Payer:
    """The person, session and run that a call is charged to, and whose budgets it is checked against."""

    person: str
    session: str = ""  # for a subagent, this and `run` are those of the top-level run
    run: int | None = None
    source: str = ""  # a run's `SourceKind`, or the name of a command that calls a model outside any run
    about: str = ""  # the id of the card or job
    attended: bool = True
    is_admin: bool = False
    audience: Audience | None = None  # who sees the result

    @property
    def uses_shared_budget(self) -> bool:
        """Whether the call counts towards `budgets.shared_daily`. What an admin asks for and waits for does not."""
        return not (self.is_admin and self.attended)


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]

    @cached_property
    def text(self) -> str:
        """All of it as one text, from which the size of each request is estimated."""
        return f"{self.name} {self.description} {self.parameters}"


@dataclass(frozen=True)
class ModelRequest:
    """The input of one model call."""

    payer: Payer
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    ephemeral_note: str = ""  # sent after the messages, in this call only, and kept out of the prompt cache


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of the answer's text."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """The next piece of the model's reasoning. An empty one means that the model is still thinking, unseen."""

    text: str


@dataclass(frozen=True)
class Restart:
    """Discard the deltas so far. The request is being retried, or the text so far turned out to be reasoning."""


@dataclass(frozen=True)
class Panel:
    """A status message, such as the progress of a mixture's advisers. A later one with the same name replaces it."""

    name: str
    post: Post
    final: bool = False
    full_text: Text = ""  # the content behind its buttons, for a terminal, which has no buttons


@dataclass(frozen=True)
class UsageDelta:
    """The cost of one attempt, sent when the attempt ends, whether or not it succeeded."""

    usage: Usage


Delta = TextDelta | ReasoningDelta | Restart | Panel | UsageDelta
DeltaListener = Callable[[Delta], None]


def ignore_delta(delta: Delta) -> None:
    """The default listener, which does nothing."""


class Model(Protocol):
    """Anything that can answer a request."""

    @property
    def choice(self) -> ModelChoice:
        """The model in use, with `model` and `provider` filled in."""

    @property
    def context_length(self) -> int: ...

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        """Return a complete answer with text or tool calls, or raise `ModelError`. Cancelling closes the stream."""
