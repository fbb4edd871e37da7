"""Which right opens an endpoint, and whether one is open. The proxy and the web tools both ask."""

from core.base.hosts import DEFAULT_PORTS, Endpoint, HostPattern
from core.guard.rights import Right, RightKind, Rights
from core.network import addresses
from core.network.addresses import Scope
from core.settings.network import ProxySection


def is_open_host(settings: ProxySection, granted: Rights, endpoint: Endpoint) -> bool:
    """Whether an endpoint is open for anything, uploads included."""
    return right_for(endpoint) in granted or any(
        HostPattern.parse(host).matches(endpoint) for host in settings.extra_allowed_hosts
    )


def right_for(endpoint: Endpoint) -> Right:
    """Return the right that opens an endpoint."""
    if endpoint.address and addresses.scope_of(endpoint.address) is Scope.THIS_MACHINE:
        return Right(RightKind.SERVICE, str(endpoint.port))
    is_web_port = endpoint.port in DEFAULT_PORTS.values()
    return Right(RightKind.HOST, str(endpoint).rpartition(":")[0] if is_web_port else str(endpoint))
