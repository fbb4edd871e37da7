"""A run: one piece of work for the agent, in one session."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from core.base.text import Phrase, Text, plain_text
from core.models.messages import Assistant, User
from core.models.model import ModelChoice
from core.platforms.types import Address, Caller
from core.storage.sqlite import Tx


class SourceKind(StrEnum):
    """Names the `Source` that shows a run and takes its result. The values are stored with runs and with spending."""

    BACKGROUND = "background"
    CARD = "card"
    CHAT = "chat"
    GOAL = "goal"
    HEARTBEAT = "heartbeat"
    JOB = "job"
    SUBAGENT = "subagent"
    WEBHOOK = "webhook"

    @property
    def is_conversation(self) -> bool:
        """Whether its runs use a conversation's own session, and answer in that conversation."""
        return self in (SourceKind.CHAT, SourceKind.GOAL)


@dataclass(frozen=True)
class RunSpec:
    """What a run is to do, for whom and with what. It is stored as JSON when the run is queued."""

    source: SourceKind
    caller: Caller
    prompt: User
    origin: Address | None = None  # the chat that asked, which gets its questions
    about: str = ""  # the source's id for the subject of the run, such as a card's id
    profile: str = ""  # empty for the process's own profile
    model: ModelChoice = ModelChoice()
    toolsets: tuple[str, ...] | None = None  # narrows what the profile and the role allow
    extra_toolsets: tuple[str, ...] = ()  # toolsets that the source requires, such as a worker's board tools
    withheld: tuple[str, ...] = ()  # tools that it may not use
    skills: tuple[str, ...] = ()  # loaded before it starts
    instructions: str = ""  # added to the system prompt
    bare: bool = False  # it gets no persona, memory or project files
    workspace: str = ""  # empty for the caller's own workspace
    readable: tuple[str, ...] = ()  # further folders that it may read, such as the workspaces of parent cards
    env: tuple[tuple[str, str], ...] = ()  # further variables for its commands
    max_steps: int | None = None
    idle_seconds: float | None = None  # in place of `agent.gateway_timeout`
    attended: bool = True  # someone is waiting for it
    may_ignore: bool = False  # nobody asked the bot outright, so it shows nothing unless it has something to say
    joins: bool = False  # its prompt may be added to the same caller's run in progress instead
    follows: int | None = None  # its prompt is added to this run, because both waited in one backlog

    @property
    def answers_at(self) -> Address | None:
        """The chat whose profile and model the run uses by default. A card's worker uses its assignee's."""
        return None if self.source is SourceKind.CARD else self.origin


class RunState(StrEnum):
    QUEUED = "queued"
    READY = "ready"  # it has started before, and can be resumed
    RUNNING = "running"
    WAITING = "waiting"  # for an approval, an answer, its children or a retry; it does not count towards its pool
    ENDED = "ended"


@dataclass(frozen=True)
class Run:
    """One row of the `runs` table, as it was when it was read."""

    id: int
    session: str
    state: RunState
    spec: RunSpec
    parent: int | None
    root: int | None  # the run whose budget it shares; None for its own
    step: int  # model answers so far
    created_at: float
    is_first_execution: bool = False  # it has just been claimed for the first time, so it has shown nothing yet


class Outcome(StrEnum):
    """How a run ended."""

    DONE = "done"
    JOINED = "joined"  # its prompt was added to another run
    STOPPED = "stopped"
    OUT_OF_STEPS = "out_of_steps"  # the answer sums up unfinished work
    UNAVAILABLE = "unavailable"  # the provider or a daily budget is at fault, not the work
    FAILED = "failed"


OUT_OF_STEPS_NOTICE = Phrase("I ran out of steps.")
OUT_OF_STEPS_ANSWER = plain_text(OUT_OF_STEPS_NOTICE)  # used when such a run produced no summary


@dataclass(frozen=True)
class RunResult:
    """A run's outcome, with its final answer or the reason why it has none."""

    outcome: Outcome
    answer: Assistant | None = None
    cause: Text = ""  # why there is no answer


STOPPED = RunResult(Outcome.STOPPED, cause=Phrase("Stopped."))


class SuspendRun(Exception):
    """Raised inside a run to make it wait until `RunQueue.wake`. The open tool call is then made again.

    `on_suspend` runs in the transaction that marks the run as waiting, so an answer cannot arrive in between. If what
    the run would wait for has already happened, `on_suspend` must call `wake` itself.
    """

    def __init__(self, on_suspend: Callable[[Tx], object]) -> None:
        self.on_suspend = on_suspend


class RunEnded(BaseException):
    """The run was ended from outside. Like a cancellation, this must not be caught by `except Exception`."""
