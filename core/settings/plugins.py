"""What a platform or a plugin adds to a profile."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter
    from core.settings.platforms import PlatformSettings


@dataclass(frozen=True, eq=False)
class Platform:
    """Everything that the gateway needs to know about one chat platform.

    It is loaded whenever settings are read, so `build` and `check` should import the platform's SDK only when called.
    """

    name: str
    """Its key under `platforms`, the prefix of its variables, and `Address.platform`."""
    settings: type[PlatformSettings]
    build: Callable[[Any], Adapter]
    """Make the adapter from an instance of `settings`, without connecting."""
    check: Callable[[Any], Awaitable[Sequence[tuple[bool, str]]]]
    """Test an instance of `settings` for `talaria doctor`. Returns (passed, message) pairs, the token's first."""
    token_variables: tuple[str, ...]
    """The secrets that `talaria setup` asks for."""
    setup_hint: str
    """Where to get those secrets."""
    unsupported_options: tuple[str, ...] = ()
    """Fields of `PlatformSettings` that have no effect here. `talaria config check` reports any that are set."""


class PluginModules(NamedTuple):
    """The modules in which a profile's plugins define commands and tools. All have been imported."""

    commands: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    toolsets: frozenset[str] = frozenset()  # of those tools
