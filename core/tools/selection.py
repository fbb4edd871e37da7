"""Works out which toolsets an execution may use, from its platform, its caller's role and its run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.platforms.types import CONSOLE, governing_chat
from core.runs.run import RunSpec, SourceKind
from core.terminals.isolation import Isolation
from core.tools.toolset_names import BUILT_IN, CLI, SHELL_TOOLSETS, expand, toolsets_for_platform

if TYPE_CHECKING:
    from core.runs.execution import Execution


def platform_of(spec: RunSpec) -> str:
    """Return the platform whose settings select the run's tools and skills."""
    if spec.origin is None or spec.source is SourceKind.CARD:
        return CLI
    platform = governing_chat(spec.caller.id, spec.origin).platform
    return CLI if platform == CONSOLE else platform


def toolsets_for_role(execution: Execution) -> frozenset[str]:
    """Return the toolsets granted to the caller's role. Shell, MCP, plugin and restricted tools need such a grant.

    The gateway's own profile decides, so running as another profile cannot widen it. Members get no shell without a
    sandbox.
    """
    if execution.caller.is_admin:
        return expand(execution.profile, ["all"])
    grants = expand(execution.profile, execution.effective.member_toolsets)
    if grants & SHELL_TOOLSETS and not execution.services.get(Isolation).confines(execution.profile):
        return grants - SHELL_TOOLSETS
    return grants


def toolsets_for_execution(execution: Execution) -> frozenset[str]:
    """Return the room's or the platform's toolsets, adjusted by the run's spec and limited by the caller's role."""
    profile, spec = execution.profile, execution.spec
    toolsets = toolsets_for_platform(profile, platform_of(spec), execution.effective.room_toolsets)
    if spec.toolsets is not None:
        toolsets &= expand(profile, spec.toolsets)
    toolsets |= expand(profile, spec.extra_toolsets)
    return toolsets & ((BUILT_IN - SHELL_TOOLSETS) | toolsets_for_role(execution))
