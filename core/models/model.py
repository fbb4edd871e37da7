"""What a model is. Retries, fallback, budgets and mixtures are models wrapped round other models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from core.base.errors import UserError
from core.base.text import Text
from core.models.messages import Assistant, Message, Usage
from core.platforms.types import Post

DELEGATED = "delegation"  # as a `Choice`'s provider, it stands for the model under that key of the settings


@dataclass(frozen=True)
class ModelChoice:
    """A model as someone names it. An empty field is taken from the profile."""

    model: str = ""
    provider: str = ""
    effort: str = ""


@dataclass(frozen=True)
class Payer:
    """Whose budget a call is checked against and charged to."""

    person: str
    session: str = ""  # for a subagent, the session of the run that it descends from
    run: int | None = None  # likewise
    source: str = ""  # a run's `SourceKind`, or the name of a command that calls a model outside any run
    about: str = ""  # which card or job
    attended: bool = True


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    payer: Payer
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    ephemeral_note: str = ""  # read after everything else, in this call only, and kept out of the prompt cache


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class Restart:
    """Forget the deltas so far: the answer is being asked for again."""


@dataclass(frozen=True)
class Panel:
    """A side message that a later one of the same name replaces, such as the state of a mixture's references."""

    name: str
    post: Post
    final: bool = False
    full_text: Text = ""  # what its buttons open, for a terminal, which has none


@dataclass(frozen=True)
class UsageDelta:
    """One try has ended, well or badly, and this is what it cost."""

    usage: Usage


Delta = TextDelta | ReasoningDelta | Restart | Panel | UsageDelta
DeltaListener = Callable[[Delta], None]


def ignore_delta(delta: Delta) -> None:
    """The listener for a call that nobody watches."""


class ModelError(UserError):
    """Says what the provider said, in words a person can act on."""


class ModelUnavailable(ModelError):
    """The provider is down, rate-limited or out of quota: the work itself is not at fault."""


class RetryableError(ModelUnavailable):
    """The same request may work if it is sent again."""

    retry_after: float | None = None  # the seconds that the provider asked for


class ContextOverflow(ModelError):
    """The prompt is larger than the model's window."""


class OverBudget(ModelError):
    """Nothing was sent."""


class OverRunBudget(OverBudget):
    """The work itself is too dear, so waiting for another day will not help."""


class Model(Protocol):
    @property
    def choice(self) -> ModelChoice:
        """With `model` and `provider` filled in."""

    @property
    def context_length(self) -> int: ...

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        """A whole answer with text or calls, or a `ModelError`. Cancelling it closes the stream."""
