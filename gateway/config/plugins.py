"""Loads the built-in platforms, and the plugins that `plugins.load` names.

A plugin is the entry points of one name in the groups below. Its code runs unconfined, so installing it is not enough
to load it. With no plugin named, the installed packages are not even listed.
"""

from __future__ import annotations

import contextlib
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING

from adapters import PLATFORMS
from core.base.command_words import normalize_name
from core.base.discovery import find_instances
from core.base.errors import ConfigError
from core.commands.command import Command, Surface
from core.commands.grammar import grammar_of
from core.commands.registry import CommandRegistry
from core.platforms.types import CONSOLE
from core.settings.platforms import PlatformSettings
from core.settings.plugins import Platform, PluginModules
from gateway.config.packages import COMMAND_PACKAGES, TOOL_PACKAGE

if TYPE_CHECKING:
    from core.tools.tool import Tool

PLATFORM_GROUP = "talaria.platforms"
COMMAND_GROUP = "talaria.commands"
TOOL_GROUP = "talaria.tools"

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED_PLATFORMS = (*PLATFORMS, CONSOLE, "cli", "background", "gateway", "terminal")
_RESERVED_TOOLSETS = ("all", "mcp")
_RESERVED_TOOLS = ("find_tools", "use_tool")


def built_in_platforms() -> dict[str, Platform]:
    return {name: _load_platform(name, f"adapters.{name}.platform:PLATFORM") for name in PLATFORMS}


def load_plugins(names: Sequence[str]) -> tuple[Mapping[str, Platform], PluginModules]:
    """Import and check the named plugins. Returns every platform, built-in ones first, and the other plugin modules.

    Raises `ConfigError` for a plugin that is missing or broken, so that it fails at start and not in a conversation.
    """
    platforms = built_in_platforms()
    if not names:
        return platforms, PluginModules()
    command_modules: list[str] = []
    tool_modules: list[str] = []
    for entry_point in _find_entry_points(names):
        with _reporting_errors(entry_point):
            if entry_point.group == PLATFORM_GROUP:
                _check_name("platform", entry_point.name, (*_RESERVED_PLATFORMS, *platforms))
                platforms[entry_point.name] = _load_platform(entry_point.name, entry_point.value)
            elif entry_point.group == COMMAND_GROUP:
                _check_commands(entry_point.module, [*COMMAND_PACKAGES, *command_modules])
                command_modules.append(entry_point.module)
            else:
                _check_tools(entry_point.module, [TOOL_PACKAGE, *tool_modules])
                tool_modules.append(entry_point.module)
    toolsets = frozenset(tool.toolset for tool in _tools_in(tool_modules))
    return platforms, PluginModules(tuple(command_modules), tuple(tool_modules), toolsets)


def _find_entry_points(names: Sequence[str]) -> list[metadata.EntryPoint]:
    every_entry_point = metadata.entry_points()
    groups = (PLATFORM_GROUP, COMMAND_GROUP, TOOL_GROUP)
    installed = [entry_point for group in groups for entry_point in every_entry_point.select(group=group)]
    installed_names = sorted({entry_point.name for entry_point in installed})
    for name in names:
        if name not in installed_names:
            raise ConfigError(
                "The plugin {name} is not installed. Install it in the same Python environment as Talaria, or remove "
                "it from plugins.load. Installed plugins: {installed}.",
                name=name,
                installed=", ".join(installed_names) or "none",
            )
    return [entry_point for entry_point in installed if entry_point.name in names]


@contextlib.contextmanager
def _reporting_errors(entry_point: metadata.EntryPoint) -> Iterator[None]:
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


def _load_platform(name: str, reference: str) -> Platform:
    """Import the `Platform` at `module:attribute`."""
    platform = pkgutil.resolve_name(reference)
    if not isinstance(platform, Platform):
        raise TypeError("it is not a Platform")
    if platform.name != name:
        raise ValueError(f"the platform is named {platform.name}, but its entry point is named {name}")
    if not issubclass(platform.settings, PlatformSettings):
        raise TypeError("its settings class does not extend PlatformSettings")
    if unknown := set(platform.unsupported_options) - platform.settings.model_fields.keys():
        raise ValueError(f"its unsupported_options are not settings: {', '.join(sorted(unknown))}")
    return platform


def _check_commands(module: str, other_modules: Sequence[str]) -> None:
    commands = _commands_in([module])
    if not commands:
        raise ValueError("it defines no command")
    if taken := _first_words(commands) & _first_words(_commands_in(other_modules)):
        raise ValueError(f"the command name {min(taken)} is taken")
    CommandRegistry([], lambda: [module]).all(Surface.CLI)  # raises if two of its own commands share a name
    for command in commands:
        grammar_of(command)  # raises if its signature is not supported


def _check_tools(module: str, other_modules: Sequence[str]) -> None:
    tools = _tools_in([module])
    if not tools:
        raise ValueError("it defines no tool")
    taken = [*_RESERVED_TOOLS, *(tool.name for tool in _tools_in(other_modules))]
    for tool in tools:
        _check_name("toolset", tool.toolset, _RESERVED_TOOLSETS)
        _check_name("tool", tool.spec.name, taken)  # building `spec` raises if the signature has no JSON schema


def _check_name(kind: str, name: str, taken: Sequence[str]) -> None:
    if name in taken:
        raise ValueError(f"the {kind} name {name} is taken")
    if not _NAME.fullmatch(name):
        raise ValueError(f"the {kind} name {name} must be lower-case letters, digits and underscores")


def _commands_in(modules: Iterable[str]) -> list[Command]:
    return [command for module in modules for command in find_instances(module, Command)]


def _tools_in(modules: Iterable[str]) -> list[Tool]:
    from core.tools.tool import Tool

    return [tool for module in modules for tool in find_instances(module, Tool)]


def _first_words(commands: Iterable[Command]) -> set[str]:
    return {normalize_name(path.split()[0]) for command in commands for path in (command.path, *command.aliases)}
