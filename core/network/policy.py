"""Decides what one command may reach."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Protocol

from core.base.hosts import Endpoint, HostPattern
from core.guard.rights import Right, RightKind
from core.network import addresses
from core.network.addresses import Scope
from core.network.allowance import MissAllowance
from core.network.credentials import Credential, SignedRequest
from core.network.default_hosts import is_built_in, is_download_host
from core.network.downloads import Download, objection_to, plain_download
from core.network.go_modules import module_source
from core.network.open_hosts import is_open_host, right_for
from core.network.permissions import Permissions, Refused
from core.network.registries import Registries
from core.network.requests import Request
from core.network.upstream import Route
from core.settings.network import ProxySection

# A command's name for the gateway's machine. `localhost` is kept for the servers that commands start.
HOST_MACHINE = "host.talaria.internal"

ResponseListener = Callable[[int, bytes], object]  # gets the status with no data, then with each piece of the body


class ConnectionPolicy(Protocol):
    """What the proxy asks about each connection. `Policy` documents the methods."""

    @property
    def credentials(self) -> tuple[Credential, ...]: ...

    async def route(self, endpoint: Endpoint) -> Route: ...

    def may_tunnel(self, endpoint: Endpoint) -> bool: ...

    async def check_download(self, route: Route, signed: SignedRequest, body: bytes) -> Download | None: ...

    def checked_body_bytes(self, request: Request) -> int: ...

    async def check_upload(self, route: Route, signed: SignedRequest, body_start: bytes) -> None: ...

    def note_redirect(self, request: Request, location: str) -> None: ...

    def watch(self, request: Request) -> AbstractAsyncContextManager[ResponseListener | None]: ...


@dataclass(frozen=True)
class Policy:
    """The settings, credentials and rights that apply to one command. Its methods raise `Refused`."""

    settings: ProxySection
    registries: Registries
    credentials: tuple[Credential, ...]
    permissions: Permissions
    allowance: MissAllowance

    async def route(self, endpoint: Endpoint) -> Route:
        """Check that the command may at least download from an endpoint, and find its addresses.

        A name is looked up only once it is allowed, because the lookup itself would carry it to a name server.
        """
        if endpoint.host in (HOST_MACHINE, "localhost"):
            endpoint = Endpoint("127.0.0.1", endpoint.port)
        if endpoint.address:
            self._refuse_if_forbidden(endpoint, endpoint.host)
        if not (self.registries.redirected_from(endpoint) or await self._may_download(endpoint)):
            await self.permissions.require(right_for(endpoint), f"a connection to {endpoint}")
        found = await addresses.find_addresses(endpoint)
        for address in found:
            self._refuse_if_forbidden(endpoint, address)
        private = [address for address in found if not addresses.is_public(address)]
        if not private or endpoint.address or await self._may_be_private(endpoint):
            return Route(endpoint, found)
        behind = Endpoint(private[0], endpoint.port)
        if not self._is_open(behind):
            action = f"a connection to {endpoint}, whose address {behind.host} is private"
            await self.permissions.require(right_for(behind), action)
        return Route(endpoint, (behind.host,))

    def may_tunnel(self, endpoint: Endpoint) -> bool:
        """Whether the proxy has no need to read the requests, because all are allowed and it adds no secret."""
        return self._is_open(endpoint) and not any(credential.is_for(endpoint) for credential in self.credentials)

    async def check_download(self, route: Route, signed: SignedRequest, body: bytes) -> Download | None:
        """Check a download. Returns what to send in its place, or None to send it as it is.

        Where a registry's redirect is all that opens the host, only that address is allowed.
        """
        endpoint, request = route.endpoint, signed.request
        if self._is_open(endpoint):
            return None
        if self.registries.redirected_from(endpoint, request.path):
            return plain_download(signed, body)
        if not await self._may_download(endpoint):
            await self.permissions.require(right_for(endpoint), str(request))
            return None
        if (source := module_source(request.path)) and not await self._may_download(source):
            await self.permissions.require(right_for(source), f"{request}, which is passed on to {source.host}")
        if signed.credentials and not (signed.has_other_login or is_built_in(endpoint)):
            return None  # the team's own account on a host that the operator named, whose API may need anything
        if not (objection := objection_to(signed, body)):
            if await self.allowance.reserve(address := endpoint.host + request.path):
                return replace(plain_download(signed, body), on_answer=partial(self.allowance.settle, address))
            objection = "after too many addresses that do not exist"
        await self.permissions.require(right_for(endpoint), f"{request}, {objection}")
        return None

    def checked_body_bytes(self, request: Request) -> int:
        """Return how much of an upload's body to read before `check_upload`. A command's is passed on unread."""
        return 0

    async def check_upload(self, route: Route, signed: SignedRequest, body_start: bytes) -> None:
        """Check a request that is no download. With a login of the command's own, it may go to anyone's account."""
        for credential in signed.credentials:
            if credential.ask_to_write:
                right = Right(RightKind.CREDENTIAL, credential.name)
                await self.permissions.require(right, f"{signed.request}, a write with a credential")
        if (signed.has_other_login or not signed.credentials) and not self._is_open(route.endpoint):
            await self.permissions.require(right_for(route.endpoint), f"the upload {signed.request}")

    def note_redirect(self, request: Request, location: str) -> None:
        """Take note of where a response points, because a registry's redirect opens that address."""
        self.registries.note_redirect(request.endpoint, request.path, location)

    def watch(self, request: Request) -> AbstractAsyncContextManager[ResponseListener | None]:
        """Return the context in which an allowed request is relayed. It may give a listener for the response."""
        return nullcontext()

    def _is_open(self, endpoint: Endpoint) -> bool:
        return is_open_host(self.settings, self.permissions.granted, endpoint)

    async def _may_download(self, endpoint: Endpoint) -> bool:
        return (
            self._is_open(endpoint)
            or is_download_host(self.settings, endpoint)
            or any(credential.is_for(endpoint) for credential in self.credentials)
            or await self._registry_of(endpoint) is not None
        )

    async def _may_be_private(self, endpoint: Endpoint) -> bool:
        """Whether the operator named this very host, or it serves the downloads of a registry that is private too."""
        named = list(map(HostPattern.parse, (*self.settings.extra_allowed_hosts, *self.settings.download_hosts)))
        named += [host for credential in self.credentials for host in credential.hosts]
        if any(pattern.matches(endpoint) and not pattern.is_wildcard for pattern in named):
            return True
        registry = self.registries.redirected_from(endpoint) or await self._registry_of(endpoint)
        return registry is not None and not all(map(addresses.is_public, await addresses.find_addresses(registry)))

    async def _registry_of(self, endpoint: Endpoint) -> Endpoint | None:
        return await self.registries.registry_of(endpoint) if self.settings.default_hosts else None

    def _refuse_if_forbidden(self, endpoint: Endpoint, address: str) -> None:
        forms = (ip_address(address), addresses.unwrap(ip_address(address)))
        denied = [ip_network(text, strict=False) for text in self.settings.upstream_deny_cidrs]
        is_denied = any(form in network for form in forms for network in denied)
        if is_denied or addresses.scope_of(forms[0]) is Scope.FORBIDDEN:
            raise Refused(f"Stopped a connection to {endpoint}: no approval opens the address {address}.")
