"""The messages that models read and write, independent of any provider's format. Transcripts store these."""

from dataclasses import dataclass

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")  # the types that an MCP result may hold


@dataclass(frozen=True)
class Image:
    """An image attached to a message."""

    path: str  # read when a request is made, so that transcripts stay small
    media_type: str


@dataclass(frozen=True)
class User:
    """A message from a person, or a note from the gateway if it has only a preface."""

    text: str
    images: tuple[Image, ...] = ()
    preface: str = ""  # context that the model reads before `text`, such as the time or a quoted message
    seen: tuple[str, ...] = ()  # fingerprints of the thread's messages that `preface` shows, so that each is shown once


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # exactly as the model wrote them, so they may be invalid JSON
    is_masked: bool = False  # they held a secret, which was masked, so the call must not run


@dataclass(frozen=True)
class Usage:
    """The token counts and cost of a model call."""

    input: int = 0  # the whole prompt, cached parts included
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    dollars: float | None = None  # None: the price is not known

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
            None if self.dollars is None or other.dollars is None else self.dollars + other.dollars,
        )


@dataclass(frozen=True)
class Assistant:
    """One answer from a model."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    usage: Usage = Usage()
    provider: str = ""
    model: str = ""
    raw: str = ""  # provider-specific JSON, sent back unchanged to the same provider and model
    cut_short: bool = False  # it hit the output limit


@dataclass(frozen=True)
class ToolResult:
    """The result of one tool call."""

    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False


Message = User | Assistant | ToolResult


def is_from_person(entry: object) -> bool:
    """Whether this is a person's message, as opposed to a note from the gateway or any other entry."""
    return isinstance(entry, User) and bool(entry.text or entry.images)
