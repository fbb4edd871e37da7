"""What a model is. Retries, fallback, budgets and mixtures are models wrapped round other models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from core.chat.vocabulary import Post
from core.models.messages import Assistant, Message, Usage
from core.refusal import Refusal
from core.text import Text

DELEGATED = "delegation"  # as a `Choice`'s provider, it stands for the model under that key of the settings


@dataclass(frozen=True)
class Choice:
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
class Request:
    payer: Payer
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    aside: str = ""  # read after everything else, in this call only, and kept out of the prompt cache


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class Thought:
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
    in_full: Text = ""  # what its buttons open, for a terminal, which has none


@dataclass(frozen=True)
class Charged:
    """One try has ended, well or badly, and this is what it cost."""

    usage: Usage


Delta = Words | Thought | Restart | Panel | Charged
Listener = Callable[[Delta], None]


def unheard(delta: Delta) -> None:
    """The listener for a call that nobody watches."""


class ModelError(Refusal):
    """Says what the provider said, in words a person can act on."""


class Unavailable(ModelError):
    """The provider is down, rate-limited or out of quota: the work itself is not at fault."""


class Transient(Unavailable):
    """The same request may work if it is sent again."""

    wait: float | None = None  # the seconds that the provider asked for


class Overflow(ModelError):
    """The prompt is larger than the model's window."""


class OverBudget(ModelError):
    """Nothing was sent."""


class OverRunBudget(OverBudget):
    """The work itself is too dear, so waiting for another day will not help."""


class Model(Protocol):
    @property
    def choice(self) -> Choice:
        """With `model` and `provider` filled in."""

    @property
    def context_length(self) -> int: ...

    async def answer(self, request: Request, listener: Listener = unheard) -> Assistant:
        """A whole answer with text or calls, or a `ModelError`. Cancelling it closes the stream."""
