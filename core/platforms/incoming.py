"""The events that adapters give to the core: messages and presses of buttons."""

import re
from dataclasses import dataclass, field

from core.platforms.types import Address, Author, make_storable

SIGN_IN_FRAGMENT = "#link="  # in a link that signs someone in to the web page, this comes before the code
_SIGN_IN_CODE = re.compile(rf"(?<={SIGN_IN_FRAGMENT})[0-9a-f]{{48}}")


@dataclass(frozen=True)
class Attachment:
    """A file attached to an incoming message, not yet downloaded."""

    ref: str  # what the adapter needs to download it
    name: str
    media_type: str = ""
    size: int | None = None
    voice: bool = False
    pasted: bool = False  # text that the author's client turned into a file, because it was long

    def __post_init__(self) -> None:
        make_storable(self, "name", "media_type")


@dataclass(frozen=True)
class Quote:
    """An earlier message, such as the one that someone replied to."""

    ref: str
    author: str
    text: str
    ours: bool = False  # the bot wrote it
    attachments: tuple[Attachment, ...] = ()
    # These are set for a message that was read from a chat's history.
    author_id: str = ""
    sent_at: float = 0
    thread: str = ""
    link: str = ""  # a web address that shows the message

    def __post_init__(self) -> None:
        make_storable(self, "text", "author")
        # Quotes are shown to the model, which must not be able to pass on a sign-in link.
        object.__setattr__(self, "text", _SIGN_IN_CODE.sub("…", self.text))


@dataclass(frozen=True)
class IncomingMessage:
    """A message or a command. Mentions of the bot are removed from the text, and a command starts with a slash."""

    id: str  # the same each time the platform delivers this event
    to: Address  # `to.reply_to` is this message
    sender: Author
    text: str
    mentioned: bool = False  # the bot was mentioned, or invoked with a native slash command
    quote: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    album: str = ""  # shared by messages that were sent as one
    opens_thread: bool = False  # posted outside any thread; the answer will start the thread `to.thread`
    to_someone_else: bool = False  # it starts with a mention of another person or group
    sent_at: float = field(default=0, compare=False)  # by the platform's clock; 0 if it gives no time
    edited_at: float = 0  # set if this event is an edit of the message with the same `id`

    def __post_init__(self) -> None:
        make_storable(self, "text")


@dataclass(frozen=True)
class ButtonPress:
    """A press of a button on one of the bot's messages."""

    id: str
    to: Address
    sender: Author
    action: str
    message: str  # the ref of the message that has the button

    def __post_init__(self) -> None:
        make_storable(self, "action")  # a client can send one that no button has


IncomingEvent = IncomingMessage | ButtonPress
