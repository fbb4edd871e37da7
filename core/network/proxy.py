"""The entry point of this package: gives a command its way to the network."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import h11

from core.base.files import replace_file
from core.base.hosts import Endpoint
from core.network import certificates
from core.network.allowance import MissAllowance
from core.network.certificates import CertificateAuthority
from core.network.connection import Connection
from core.network.credentials import Credential
from core.network.http_stream import HttpStream
from core.network.permissions import Permissions
from core.network.policy import ConnectionPolicy, Policy
from core.network.registries import Registries
from core.network.upstream import Upstream
from core.network.variables import proxy_variables
from core.services import Services
from core.settings.profiles import Profile
from core.storage.tasks import Tasks

MAX_CONNECTIONS = 256  # of one command at a time


@dataclass(frozen=True)
class _Shared:
    """What all the commands of a process share."""

    authority: CertificateAuthority
    upstream: Upstream
    registries: Registries
    tasks: Tasks


class Egress:
    """One command's use of the proxy. Give the command `variables`, and pass each of its connections to `accept`."""

    def __init__(self, shared: _Shared, policy: ConnectionPolicy, report: Callable[[str], object]) -> None:
        self._shared, self._policy, self._report = shared, policy, report
        self._connections: set[asyncio.Task[None]] = set()

    def variables(self, address: Endpoint, bundle: str) -> dict[str, str]:
        """`address` and `bundle` are where the command finds the proxy, and the file `Proxy.bundle`."""
        return proxy_variables(address, bundle, self._policy.credentials)

    def accept(self, connected: socket.socket) -> None:
        """Serve a connection in the background, and close it."""
        if len(self._connections) >= MAX_CONNECTIONS:
            self._report(f"Stopped a connection: a command may have {MAX_CONNECTIONS} open at a time.")
            connected.close()
            return
        self._connections.add(task := self._shared.tasks.start(self._serve(connected)))
        task.add_done_callback(self._connections.discard)

    def disconnect(self) -> None:
        """Close the open connections, so that the command's next ones are checked again."""
        for task in self._connections:
            self._report("Closed the command's connections, because a grant was revoked.")
            task.cancel()

    async def _serve(self, connected: socket.socket) -> None:
        client = await HttpStream.wrap(h11.SERVER, connected)
        await Connection(client, self._policy, self._shared.upstream, self._shared.authority, self._report).serve()


class Proxy:
    """Listens on no port. Whoever confines a command hands over its connections, which says whose they are."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.bundle = services.home.root / "run" / "proxy" / f"{services.home.profile}-{services.host.name}.pem"
        self._shared: _Shared | None = None
        self._allowances = defaultdict[str, MissAllowance](MissAllowance)  # by audience
        self._start_lock = asyncio.Lock()

    async def open(
        self,
        profile: Profile,
        credentials: Iterable[Credential],
        permissions: Permissions,
        report: Callable[[str], object],
        *,
        audience: str = "",  # its key
    ) -> Egress:
        """Prepare for one command. `report` is told, in words for the model, of all that is stopped or fails."""
        return await self.open_with(await self.policy_for(profile, credentials, permissions, audience), report)

    async def policy_for(
        self, profile: Profile, credentials: Iterable[Credential], permissions: Permissions, audience: str
    ) -> Policy:
        """Return the rules for one command."""
        registries = (await self._started()).registries
        return Policy(profile.settings.proxy, registries, tuple(credentials), permissions, self._allowances[audience])

    async def open_with(self, policy: ConnectionPolicy, report: Callable[[str], object]) -> Egress:
        """Like `open`, for a program that has other rules than a command."""
        return Egress(await self._started(), policy, report)

    async def close(self) -> None:
        if self._shared:
            await self._shared.tasks.cancel()
            self.bundle.unlink(missing_ok=True)

    async def _started(self) -> _Shared:
        async with self._start_lock:
            self._shared = self._shared or await asyncio.to_thread(self._start, self._services.profile.env)
        return self._shared

    def _start(self, env: Mapping[str, str]) -> _Shared:
        authority, trusted = CertificateAuthority(), certificates.trusted_authorities(env)
        replace_file(self.bundle, certificates.build_bundle(authority, trusted))
        upstream = Upstream(env, trusted)
        return _Shared(authority, upstream, Registries(self._services, upstream), Tasks())
