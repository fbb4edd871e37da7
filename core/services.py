"""What every part of a process shares, and the place where each part's single instance is kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, runtime_checkable

from core.base.home import Home
from core.base.host import Host, HostKind
from core.base.lifetime import Lifetime
from core.base.secrets import Secrets
from core.settings.profiles import Profile, Profiles
from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from core.storage.tasks import Tasks

if TYPE_CHECKING:
    import httpx

    from core.base.http import ConnectionPool
    from core.platforms.adapter import Adapter

T = TypeVar("T")


@runtime_checkable
class _Closable(Protocol):
    async def close(self) -> None: ...


class Services(ABC):
    """A part is a class, such as `Outbox`, that is built from the services and lives as long as the process.

    To use one, import its class and call `get`. That keeps every dependency visible to the import linter, and a command
    loads only the parts that it names. `gateway.wiring` supplies what comes from the layers above this one.
    """

    command_packages: tuple[str, ...]  # where the built-in commands are defined
    command_index: Path  # see `core.commands.index`
    tool_index: Path  # see `core.tools.index`

    def __init__(self, home: Home, environ: Mapping[str, str], secrets: Secrets, profiles: Profiles) -> None:
        self.home = home
        self.environ = environ  # the process's own; a profile's `env` adds its `.env`
        self.secrets = secrets
        self.profiles = profiles
        self.host = Host(HostKind.GATEWAY)  # this process; a one-off command queues its runs for the gateway
        self.lifetime = Lifetime()
        self.db = Database(home.path / "talaria.db", MAIN_SCHEMA)
        self.tasks = Tasks()  # background work that is cancelled when the process stops
        self.finishing = Tasks()  # short work that must not be cut off, which the process waits for when it stops
        self._parts: dict[object, Any] = {}

    def get(self, part: Callable[[Services], T]) -> T:
        """Return this process's instance of `part`, and build it on first use."""
        if part not in self._parts:
            self._parts.setdefault(part, part(self))  # the database's thread may be building one too
        instance: T = self._parts[part]
        return instance

    @property
    def profile(self) -> Profile:
        """The process's own profile."""
        return self.profiles.get(self.home.profile)

    @cached_property
    def connection_pool(self) -> ConnectionPool:
        """The shared HTTP connections, which honour `HTTPS_PROXY`. Model calls use them directly."""
        from core.base.http import ConnectionPool  # loads aiohttp

        return ConnectionPool(self.profile.env)

    @cached_property
    def http(self) -> httpx.AsyncClient:
        """An HTTP client over the shared connections. It follows no redirects."""
        from core.base.httpx_client import create_httpx_client  # loads httpx

        return create_httpx_client(self.connection_pool)

    @cached_property
    def adapters(self) -> Mapping[str, Adapter]:
        """The adapters of the platforms that are enabled."""
        return self.build_adapters()

    @abstractmethod
    def build_adapters(self) -> Mapping[str, Adapter]: ...

    @abstractmethod
    def source_class(self, kind: str) -> Callable[[Services], Any]:
        """Return the `Source` subclass for a `SourceKind`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the parts, newest first, and then what they were built on."""
        await self.tasks.cancel()
        for part in reversed(list(self._parts.values())):
            if isinstance(part, _Closable):
                await part.close()
        await self.finishing.join()
        for adapter in vars(self).get("adapters", {}).values():
            await adapter.close()
        if "connection_pool" in vars(self):
            await self.connection_pool.close()
        await self.db.close()
