"""Builds a subagent's `RunSpec`. A subagent never gets more rights or tools than its parent has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from core.base.errors import UserError
from core.models.messages import User
from core.models.model import DELEGATED, ModelChoice
from core.runs.run import RunSpec, SourceKind
from core.settings.section import NameList
from core.tools import toolset_names
from core.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from core.runs.execution import Execution

_WITHHELD = ("clarify", "cronjob", "execute_code", "memory", "send_message")
_INSTRUCTIONS = """\
You are a subagent, and the first message is your whole task. Nobody can answer questions. Only your last message goes \
back, so make it stand alone: what you did, what you found, the files that you changed, and what is left."""

SubagentRole = Literal["leaf", "orchestrator"]


class Task(BaseModel):  # no docstring: pydantic would put it in the tool's schema
    goal: str
    context: str | None = None
    toolsets: NameList | None = None
    role: SubagentRole | None = None


def run_spec_for(execution: Execution, task: Task, depth: int) -> RunSpec:
    parent, settings = execution.spec, execution.profile.settings.delegation
    may_delegate = task.role == "orchestrator" and settings.orchestrator_enabled and depth < settings.max_spawn_depth
    choice = ModelChoice(provider=DELEGATED) if settings.overrides_model else execution.choice
    toolsets, withheld = _toolsets(execution, task), [*parent.withheld, *_WITHHELD]
    if may_delegate:
        toolsets |= {"delegation"}
    else:
        withheld.append("delegate_task")
    return RunSpec(
        source=SourceKind.SUBAGENT,
        caller=parent.caller,
        prompt=User(f"{task.goal}\n\nContext:\n{task.context}" if task.context else task.goal),
        origin=parent.origin,
        profile=parent.profile,
        model=ModelChoice(choice.model, choice.provider, settings.reasoning_effort or execution.choice.effort),
        toolsets=tuple(sorted(toolsets)),
        withheld=tuple(dict.fromkeys(withheld)),
        instructions=_INSTRUCTIONS,
        bare=True,
        workspace=parent.workspace,
        readable=execution.readable_folders,
        env=parent.env,
        max_steps=settings.max_iterations,
        idle_seconds=parent.idle_seconds,
        attended=False,
    )


def _toolsets(execution: Execution, task: Task) -> frozenset[str]:
    # Toolsets that a source adds for its own run, such as a worker's board tools, are not inherited.
    own = execution.services.get(ToolRegistry).toolsets(execution) - set(execution.spec.extra_toolsets)
    if not task.toolsets:
        return own
    if not (narrowed := own & toolset_names.expand(execution.profile, task.toolsets)):
        raise UserError("You have none of those toolsets. Yours are: {names}.", names=", ".join(sorted(own)))
    if execution.profile.settings.delegation.inherit_mcp_toolsets:
        return narrowed | toolset_names.mcp_toolsets(own)
    return narrowed
