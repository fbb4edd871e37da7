"""Which toolsets a platform, a role and a run allow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from core.chat.vocabulary import CONSOLE
from core.runs.run import SourceKind, Work
from core.settings.profiles import Profile
from core.terminals.terminals import Terminals

if TYPE_CHECKING:
    from core.agent.turn import Turn

CLI = "cli"
MCP = "mcp-"  # before a server's name, so that a server called `memory` is not taken for the built-in toolset
SHELLS = frozenset({"terminal", "code_execution"})
# Listed so that settings can be checked without importing every tool. `Toolbox` rejects a tool in any other toolset.
BUILT_IN = SHELLS | {
    *("file", "web", "search", "vision", "skills", "memory", "session_search", "todo", "clarify"),
    *("delegation", "cronjob", "kanban", "messaging"),
}
ONLY_IN_HERMES = ("browser", "tts", "image_gen")  # its guides turn these off, and here they always are


def expand(profile: Profile, names: Iterable[str]) -> frozenset[str]:
    """The toolsets that these names stand for. Unknown ones are skipped."""
    servers = {name.lower(): MCP + name for name, server in profile.settings.mcp_servers.items() if server.enabled}
    toolsets = BUILT_IN | profile.plugins.toolsets
    found: set[str] = set()
    for name in (name.strip().lower() for name in names):
        if name in toolsets:
            found |= {"web", "search"} if name == "web" else {name}
        elif server := servers.get(name.removeprefix(MCP)) or servers.get(name):
            found.add(server)
        elif name == "mcp":
            found.update(servers.values())
        elif name in ("all", "*") or name.startswith(("talaria-", "hermes-")):
            found.update(toolsets, servers.values())
    return frozenset(found)


def mcp_toolsets(toolsets: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in toolsets if name.startswith(MCP))


def platform_of(work: Work) -> str:
    """Whose settings choose the run's tools and skills."""
    return (
        CLI
        if work.origin is None or work.source is SourceKind.CARD or work.origin.platform == CONSOLE
        else work.origin.platform
    )


def listed_for(profile: Profile, platform: str) -> tuple[str, ...]:
    return profile.settings.platform_toolsets.get(platform, profile.settings.toolsets)


def on_platform(profile: Profile, platform: str) -> frozenset[str]:
    return expand(profile, listed_for(profile, platform)) - expand(profile, profile.settings.agent.disabled_toolsets)


def granted(turn: Turn) -> frozenset[str]:
    """What the caller's role allows of the guarded tools. It is the gateway's rule, so no other profile widens it."""
    if turn.caller.is_admin:
        return expand(turn.profile, ["all"])
    grants = expand(turn.profile, turn.services.profile.settings.roles.member.toolsets)
    return grants - SHELLS if grants & SHELLS and not turn.services.get(Terminals).confines(turn.profile) else grants


def of_turn(turn: Turn) -> frozenset[str]:
    profile, work = turn.profile, turn.work
    toolsets = on_platform(profile, platform_of(work))
    if work.toolsets is not None:
        toolsets &= expand(profile, work.toolsets)
    toolsets |= expand(profile, work.extra_toolsets)
    return toolsets & ((BUILT_IN - SHELLS) | granted(turn))
