"""Loads the built-in platforms, and the plugins that `plugins.load` names.

A plugin is the entry points of one name in the groups below. Its code runs unconfined, so installing it is not enough
to load it. With no plugin named, the installed packages are not even listed.
"""

import contextlib
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points

from adapters import PLATFORMS
from core.base.discovery import find_instances
from core.base.errors import ConfigError
from core.commands.command import Command
from core.platforms.types import CONSOLE
from core.settings.platforms import PlatformSettings
from core.settings.plugins import Platform, PluginModules
from core.tools.tool import Tool

PLATFORM_GROUP = "talaria.platforms"
COMMAND_GROUP = "talaria.commands"
TOOL_GROUP = "talaria.tools"

_PLATFORM_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED_PLATFORM_NAMES = (*PLATFORMS, CONSOLE, "cli", "background", "gateway", "terminal")


def built_in_platforms() -> dict[str, Platform]:
    return {name: _load_platform(name, f"adapters.{name}.platform:PLATFORM") for name in PLATFORMS}


def load_plugins(names: Sequence[str]) -> tuple[Mapping[str, Platform], PluginModules]:
    """Import the named plugins. Returns every platform, built-in ones first, and the other plugin modules."""
    platforms = built_in_platforms()
    commands: list[str] = []
    tools: list[str] = []
    toolsets: set[str] = set()
    for entry_point in _find_entry_points(names):
        with _reporting_errors(entry_point):
            if entry_point.group == PLATFORM_GROUP:
                _check_platform_name(entry_point.name)
                platforms[entry_point.name] = _load_platform(entry_point.name, entry_point.value)
            elif entry_point.group == COMMAND_GROUP:
                _check_commands(entry_point.module)
                commands.append(entry_point.module)
            else:
                toolsets |= _load_toolsets(entry_point.module)
                tools.append(entry_point.module)
    return platforms, PluginModules(tuple(commands), tuple(tools), frozenset(toolsets))


def _find_entry_points(names: Sequence[str]) -> list[EntryPoint]:
    if not names:
        return []
    groups = (PLATFORM_GROUP, COMMAND_GROUP, TOOL_GROUP)
    every_entry_point = entry_points()
    installed = [each for group in groups for each in every_entry_point.select(group=group)]
    installed_names = sorted({each.name for each in installed})
    for name in names:
        if name not in installed_names:
            raise ConfigError(
                "The plugin {name} is not installed. Install it in the same Python environment as Talaria, or remove "
                "it from plugins.load. Installed plugins: {installed}.",
                name=name,
                installed=", ".join(installed_names) or "none",
            )
    return [each for each in installed if each.name in names]


@contextlib.contextmanager
def _reporting_errors(entry_point: EntryPoint) -> Iterator[None]:
    """Turn any error from a plugin's code into one that names the plugin."""
    try:
        yield
    except Exception as error:
        raise ConfigError(
            "The plugin {name} could not be loaded from {module} ({cause}). Fix it, or remove it from plugins.load.",
            name=entry_point.name,
            module=entry_point.value,
            cause=f"{type(error).__name__}: {error}",
        ) from error


def _check_platform_name(name: str) -> None:
    if name in _RESERVED_PLATFORM_NAMES:
        raise ValueError(f"the platform name {name} is reserved")
    if not _PLATFORM_NAME.fullmatch(name):
        raise ValueError("a platform's name must be lower-case letters, digits and underscores")


def _load_platform(name: str, reference: str) -> Platform:
    """Import the `Platform` at `module:attribute`."""
    platform = pkgutil.resolve_name(reference)
    if not isinstance(platform, Platform):
        raise TypeError("it is not a Platform")
    if platform.name != name:
        raise ValueError(f"the platform is named {platform.name}, but its entry point is named {name}")
    if not issubclass(platform.settings, PlatformSettings):
        raise TypeError("its settings class does not extend PlatformSettings")
    return platform


def _check_commands(module: str) -> None:
    if not list(find_instances(module, Command)):
        raise ValueError("it defines no command")


def _load_toolsets(module: str) -> set[str]:
    tools = list(find_instances(module, Tool))
    if not tools:
        raise ValueError("it defines no tool")
    return {tool.toolset for tool in tools}
