"""What a subagent is given: never more than its parent has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from core.models.messages import User
from core.models.model import DELEGATED, Choice
from core.refusal import Refusal
from core.runs.run import SourceKind, Work
from core.settings.section import Names
from core.tools import selection
from core.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from core.agent.turn import Turn

_WITHHELD = ("clarify", "cronjob", "execute_code", "memory", "send_message")
_INSTRUCTIONS = """\
You are a subagent, and the first message is your whole task. Nobody can answer questions. Only your last message goes \
back, so make it stand alone: what you did, what you found, the files that you changed, and what is left."""

Role = Literal["leaf", "orchestrator"]


class Task(BaseModel):
    goal: str
    context: str | None = None
    toolsets: Names | None = None
    role: Role | None = None


def work_for(turn: Turn, task: Task, depth: int) -> Work:
    parent, settings = turn.work, turn.profile.settings.delegation
    delegates = task.role == "orchestrator" and settings.orchestrator_enabled and depth < settings.max_spawn_depth
    own = Choice(provider=DELEGATED) if settings.names_a_model else turn.choice
    return Work(
        source=SourceKind.SUBAGENT,
        caller=parent.caller,
        prompt=User(f"{task.goal}\n\nContext:\n{task.context}" if task.context else task.goal),
        origin=parent.origin,
        profile=parent.profile,
        model=Choice(own.model, own.provider, settings.reasoning_effort or turn.choice.effort),
        toolsets=tuple(sorted(_toolsets(turn, task) | ({"delegation"} if delegates else set()))),
        withheld=tuple(dict.fromkeys((*parent.withheld, *_WITHHELD, *(() if delegates else ("delegate_task",))))),
        instructions=_INSTRUCTIONS,
        bare=True,
        workspace=parent.workspace,
        env=parent.env,
        max_steps=settings.max_iterations,
        idle_seconds=parent.idle_seconds,
        attended=False,
    )


def _toolsets(turn: Turn, task: Task) -> frozenset[str]:
    # What a source lends its own run, such as the tools that settle a card, is not the run's to pass on.
    own = turn.services.get(Toolbox).toolsets(turn) - set(turn.work.extra_toolsets)
    if not task.toolsets:
        return own
    if not (narrowed := own & selection.expand(turn.profile, task.toolsets)):
        raise Refusal("You have none of those toolsets. Yours are: {names}.", names=", ".join(sorted(own)))
    if turn.profile.settings.delegation.inherit_mcp_toolsets:
        return narrowed | selection.mcp_toolsets(own)
    return narrowed
