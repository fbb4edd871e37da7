"""The interface that every platform simulator offers, so that one conversation test runs on all of them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, auto

import pytest


@dataclass
class Shown:
    """One of the bot's messages, as people see it now."""

    ref: str
    chat: str
    thread: str = ""
    text: str = ""  # with the markup taken out
    code: str = ""  # the parts of the text that are styled as code
    buttons: dict[str, str] = field(default_factory=dict)  # label: data
    files: dict[str, bytes] = field(default_factory=dict)
    reply_to: str = ""
    only_for: str = ""  # the one user who sees it: an ephemeral message, or the answer to a press
    pings: list[str] = field(default_factory=list)  # whom it notified
    frames: list[str] = field(default_factory=list)  # every text that it has shown
    streaming: bool = False  # a native stream that has not been ended


@dataclass(frozen=True)
class File:
    name: str
    content: bytes
    media_type: str = "application/octet-stream"
    voice: bool = False
    claimed_size: int | None = None


class Fault(Enum):
    THROTTLED = auto()  # a 429 that asks for `Simulator.throttle_seconds`
    UNAVAILABLE = auto()  # a 502, and nothing was done
    LOST_RESPONSE = auto()  # it was done, and the connection dropped
    REFUSED = auto()  # the content is rejected
    SERVER_ERROR = auto()  # a 500, and nothing was done
    GATEWAY_TIMEOUT = auto()  # a 504, and nothing was done
    FORBIDDEN = auto()  # a 403, or its equivalent: the bot has lost access to the chat


SERVER_ERRORS = {
    Fault.SERVER_ERROR: (500, "Internal Server Error"),
    Fault.UNAVAILABLE: (502, "Bad Gateway"),
    Fault.GATEWAY_TIMEOUT: (504, "Gateway Timeout"),
}
OUTGOING_CALLS = ("send", "upload", "edit", "delete", "stream", "typing")


class Simulator(ABC):
    """A strict stand-in for a platform.

    It rejects what the real one rejects, and runs its rate limits `speed` times faster.
    """

    name: str
    # What tests cannot do on this platform. `groups`, `strangers`, `bots` and `faults` are required by the calls that
    # use them. Any other is named in a test's `abilities` mark.
    lacks: frozenset[str] = frozenset()

    def __init__(self, speed=1):
        self.speed = speed
        self.url = ""  # of the world's one server; set before anything connects
        self.messages: list[Shown] = []  # oldest first; a deleted one is removed
        self.drafts: list[Shown] = []  # previews that leave no message
        self.typing: list[tuple[str, str]] = []  # chat, thread
        self.reactions: dict[str, list[str]] = defaultdict(list)  # on a person's message, by its ref
        self.menu: list[str] = []
        self.outsiders: set[tuple[str, str]] = set()  # chat and user; everyone else is in every group
        self.downloads: list[str] = []  # names of the files that were fetched
        self.violations: list[str] = []  # limits exceeded and calls malformed; a test fails if it leaves any
        self.faults: dict[str, deque[Fault]] = defaultdict(deque)  # for the next "send", "edit" or "stream" calls
        self._bursts: dict[str, tuple[Fault, float]] = {}  # by kind of call, with the time at which each ends
        self.throttle_seconds = 1
        self.connected = asyncio.Event()  # the bot is listening

    @property
    def has_unread_events(self):
        """Whether the bot has yet to acknowledge an event. Never true on a platform without acknowledgements."""
        return False

    async def wait_until_shown(self):  # noqa: B027
        """Wait until `messages` has all that the bot has sent. On most platforms it has by the time a send returns."""

    def require(self, *abilities):
        """Skip the current test if this platform lacks one of these."""
        if missing := sorted(self.lacks.intersection(abilities)):
            pytest.skip(f"does not apply to {self.name}, which lacks {', '.join(missing)}")

    async def open(self, world):  # noqa: B027
        """Prepare whatever `config` and `env` need. `url` has been set."""

    async def close(self):  # noqa: B027
        """Undo `open`, after the gateway has stopped."""

    def fail_next(self, call, *faults):
        """Make the next calls of this kind fail, one for each fault."""
        self.require("faults")
        self.faults[call].extend(faults)

    def fail_for(self, seconds, fault, calls=OUTGOING_CALLS):
        """Make every call of these kinds fail for a while."""
        self.require("faults")
        self._bursts |= dict.fromkeys(calls, (fault, time.monotonic() + seconds))

    def recover(self):
        """End every burst that `fail_for` began."""
        self._bursts.clear()

    def take_fault(self, call):
        fault, ends_at = self._bursts.get(call, (None, 0))
        if time.monotonic() < ends_at:
            return fault
        return self.faults[call].popleft() if self.faults[call] else None

    @abstractmethod
    def routes(self):
        """aiohttp routes, all under `/NAME/`."""

    @abstractmethod
    def config(self):
        """The `platforms.NAME` section that points the SDK here. Answers stay in the channel and thread that asked."""

    @abstractmethod
    def env(self):
        """The tokens, as `.env` holds them."""

    @abstractmethod
    def user_id(self, number):
        """The id that user `number` has or would have."""

    @abstractmethod
    def add_user(self, number, name, *, bot=False):
        """Returns the id."""

    @abstractmethod
    def add_group(self, name):
        """Returns the id of a new channel or group that the bot is in."""

    @abstractmethod
    def add_thread(self, chat):
        """Returns the id of a new thread or topic, as `Address.thread` and `Shown.thread` give it."""

    @abstractmethod
    def direct_chat(self, user):
        """The id of the user's private chat with the bot."""

    @abstractmethod
    async def say(self, chat, thread, user, text, *, reply_to=None, files=()):
        """Post a message and return its ref. `@talaria`, and a leading `@name`, become real mentions.

        Text that starts with a slash is sent the way a person would run that command on this platform.
        It works while the gateway is down, too.
        """

    async def edit_as_author(self, chat, thread, ref, text):
        """Edit a person's message, on a platform that reports edits."""
        raise NotImplementedError

    @abstractmethod
    async def press(self, message, user, label):
        """Press a button on one of the bot's messages."""

    @abstractmethod
    async def redeliver(self):
        """Deliver the last event once more, as the platform does when it misses an acknowledgement."""

    @abstractmethod
    async def drop_connections(self):
        """Cut the bot's sockets, or its long poll, and clear `connected`."""
