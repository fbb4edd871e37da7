"""What goes to a model and what comes back, in no provider's format. Transcripts store these."""

from dataclasses import dataclass

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")  # those that every provider takes


@dataclass(frozen=True)
class Image:
    path: str  # read when a request is made, so that transcripts stay small
    media_type: str


@dataclass(frozen=True)
class User:
    text: str
    images: tuple[Image, ...] = ()
    preface: str = ""  # context that the model reads before `text`, such as the time or a quoted message


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON


@dataclass(frozen=True)
class Usage:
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
    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    usage: Usage = Usage()
    provider: str = ""
    model: str = ""
    raw: str = ""  # JSON that this provider and model want back unchanged
    cut_short: bool = False  # it hit the output limit


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False


Message = User | Assistant | ToolResult


def is_from_person(entry: object) -> bool:
    """By a person, rather than being a note from the gateway."""
    return isinstance(entry, User) and bool(entry.text or entry.images)
