"""Which toolsets a platform, a role and a run allow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from core.platforms.types import CONSOLE
from core.runs.run import RunSpec, SourceKind
from core.settings.profiles import Profile
from core.terminals.terminals import Terminals

if TYPE_CHECKING:
    from core.runs.execution import Execution

CLI = "cli"
MCP_PREFIX = "mcp-"  # before a server's name, so that a server called `memory` is not taken for the built-in toolset
SHELL_TOOLSETS = frozenset({"terminal", "code_execution"})
# Listed so that settings can be checked without importing every tool. `Toolbox` rejects a tool in any other toolset.
BUILT_IN = SHELL_TOOLSETS | {
    *("file", "web", "search", "vision", "skills", "memory", "session_search", "todo", "clarify"),
    *("delegation", "cronjob", "kanban", "messaging"),
}
ONLY_IN_HERMES = ("browser", "tts", "image_gen")  # its guides turn these off, and here they always are


def expand(profile: Profile, names: Iterable[str]) -> frozenset[str]:
    """The toolsets that these names stand for. Unknown ones are skipped."""
    servers = {
        name.lower(): MCP_PREFIX + name for name, server in profile.settings.mcp_servers.items() if server.enabled
    }
    toolsets = BUILT_IN | profile.plugins.toolsets
    found: set[str] = set()
    for name in (name.strip().lower() for name in names):
        if name in toolsets:
            found |= {"web", "search"} if name == "web" else {name}
        elif server := servers.get(name.removeprefix(MCP_PREFIX)) or servers.get(name):
            found.add(server)
        elif name == "mcp":
            found.update(servers.values())
        elif name in ("all", "*") or name.startswith(("talaria-", "hermes-")):
            found.update(toolsets, servers.values())
    return frozenset(found)


def mcp_toolsets(toolsets: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in toolsets if name.startswith(MCP_PREFIX))


def platform_of(spec: RunSpec) -> str:
    """Whose settings choose the run's tools and skills."""
    return (
        CLI
        if spec.origin is None or spec.source is SourceKind.CARD or spec.origin.platform == CONSOLE
        else spec.origin.platform
    )


def configured_toolsets(profile: Profile, platform: str) -> tuple[str, ...]:
    return profile.settings.platform_toolsets.get(platform, profile.settings.toolsets)


def toolsets_for_platform(profile: Profile, platform: str) -> frozenset[str]:
    return expand(profile, configured_toolsets(profile, platform)) - expand(
        profile, profile.settings.agent.disabled_toolsets
    )


def toolsets_for_role(execution: Execution) -> frozenset[str]:
    """What the caller's role allows of the guarded tools. It is the gateway's rule, so no other profile widens it."""
    if execution.caller.is_admin:
        return expand(execution.profile, ["all"])
    grants = expand(execution.profile, execution.services.profile.settings.roles.member.toolsets)
    return (
        grants - SHELL_TOOLSETS
        if grants & SHELL_TOOLSETS and not execution.services.get(Terminals).confines(execution.profile)
        else grants
    )


def toolsets_for_execution(execution: Execution) -> frozenset[str]:
    profile, spec = execution.profile, execution.spec
    toolsets = toolsets_for_platform(profile, platform_of(spec))
    if spec.toolsets is not None:
        toolsets &= expand(profile, spec.toolsets)
    toolsets |= expand(profile, spec.extra_toolsets)
    return toolsets & ((BUILT_IN - SHELL_TOOLSETS) | toolsets_for_role(execution))
