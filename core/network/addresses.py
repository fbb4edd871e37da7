"""Finds a host's addresses, and tells public ones from those of a private network or a cloud's metadata service."""

import asyncio
import contextlib
import socket
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from core.base.hosts import Endpoint, IPAddress

_NAT64 = ip_network("64:ff9b::/96")
# Cloud metadata services, which hand out credentials, outside the link-local ranges.
_METADATA = tuple(map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254")))


class Scope(Enum):
    PUBLIC = auto()
    PRIVATE = auto()
    THIS_MACHINE = auto()
    FORBIDDEN = auto()  # link-local, multicast or a metadata service


def unwrap(address: IPAddress) -> IPAddress:
    """Return the IPv4 address that an IPv6 one embeds, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def scope_of(address: IPAddress) -> Scope:
    address = unwrap(address)
    if address.is_link_local or address.is_multicast or address in _METADATA:
        return Scope.FORBIDDEN
    if address.is_loopback or address.is_unspecified:
        return Scope.THIS_MACHINE
    is_local = address.is_reserved or (isinstance(address, IPv6Address) and address.is_site_local)
    return Scope.PUBLIC if address.is_global and not is_local else Scope.PRIVATE


def is_public(address: str) -> bool:
    return scope_of(ip_address(address)) is Scope.PUBLIC


async def find_addresses(endpoint: Endpoint) -> tuple[str, ...]:
    """Return the host's addresses. Behind a company's proxy there may be none, as only that proxy can look them up."""
    if endpoint.address:
        return (endpoint.host,)
    with contextlib.suppress(OSError):
        return tuple(await resolve_host(endpoint.host))
    return ()


async def resolve_host(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))
