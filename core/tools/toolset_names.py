"""The names of the toolsets, and which of them the settings turn on."""

from collections.abc import Iterable

from core.settings.profiles import Profile

CLI = "cli"
MCP_PREFIX = "mcp-"  # keeps a server called `memory` distinct from the built-in toolset
SHELL_TOOLSETS = frozenset({"terminal", "code_execution"})
# Listed so that settings can be checked without importing every tool. The index of tools takes no other toolset.
BUILT_IN = SHELL_TOOLSETS | {
    "file",
    "web",
    "search",
    "browser",
    "vision",
    "skills",
    "memory",
    "session_search",
    "todo",
    "clarify",
    "delegation",
    "cronjob",
    "kanban",
    "messaging",
}
ONLY_IN_HERMES = ("tts", "image_gen")  # accepted in settings, because Hermes's guides disable them


def expand(profile: Profile, names: Iterable[str]) -> frozenset[str]:
    """Expand names from the settings, including `all` and `mcp`, into toolsets. Unknown names are skipped."""
    servers = {
        name.lower(): MCP_PREFIX + name for name, server in profile.settings.mcp_servers.items() if server.enabled
    }
    toolsets = BUILT_IN | profile.plugins.toolsets
    if "browser" in servers:  # a server of that name takes the built-in browser's place
        toolsets -= {"browser"}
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


def configured_toolsets(profile: Profile, platform: str) -> tuple[str, ...]:
    return profile.settings.platform_toolsets.get(platform, profile.settings.toolsets)


def toolsets_for_platform(profile: Profile, platform: str, of_room: tuple[str, ...] | None = None) -> frozenset[str]:
    """Return the toolsets that are on for a platform, or for a room on it that has its own list."""
    disabled = expand(profile, profile.settings.agent.disabled_toolsets)
    return expand(profile, configured_toolsets(profile, platform) if of_room is None else of_room) - disabled
