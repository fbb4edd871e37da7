"""Hosts with their ports, and the patterns that match them in the settings."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

DEFAULT_PORTS = {"http": 80, "https": 443}
_AUTHORITY = re.compile(
    r"(?: (?P<name> [a-z0-9_-]{1,63} (?:\.[a-z0-9_-]{1,63})* ) \.? | \[ (?P<ipv6> [0-9a-f:.]+ ) \] )"
    r"(?: : (?P<port> [0-9]{1,5} ) )?",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
MAX_NAME_LENGTH = 253

IPAddress = IPv4Address | IPv6Address


def _split_authority(text: str) -> tuple[str, int | None]:
    """Split `host` or `host:port`, and normalize the host. Raises `ValueError` for anything else."""
    match = _AUTHORITY.fullmatch(text)
    if not match or len(match["name"] or "") > MAX_NAME_LENGTH or not 0 < int(match["port"] or 1) < 2**16:
        raise ValueError(f"{text[:100]!a} is not a host")
    host = match["name"].lower() if match["name"] else str(IPv6Address(match["ipv6"]))
    return host, int(match["port"]) if match["port"] else None


@dataclass(frozen=True)
class Endpoint:
    """A host name or IP address, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = 443) -> Endpoint:
        host, port = _split_authority(text)
        return cls(host, port or default_port)

    @property
    def address(self) -> IPAddress | None:
        """The IP address, or None if the host is a name."""
        with contextlib.suppress(ValueError):
            return ip_address(self.host)
        return None

    def authority(self, scheme: str) -> str:
        """Return this as it is written in a URL, without the scheme's default port."""
        return str(self).removesuffix(f":{DEFAULT_PORTS[scheme]}")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class HostPattern:
    """`name`, `*.name` or an address, with an optional scheme and port, an address range, or `*` for any name."""

    host: str = ""
    port: int | None = None  # None: 80 and 443, or any port of an address range
    is_wildcard: bool = False
    allows_plain_http: bool = False
    addresses: IPv4Network | IPv6Network | None = None

    @classmethod
    def parse(cls, text: str) -> HostPattern:
        if re.fullmatch(r"[0-9a-fA-F:.]+/[0-9]+", text):
            return cls(addresses=ip_network(text, strict=False))
        if text == "*":
            return cls(is_wildcard=True)
        rest = re.sub(r"^https?://", "", text).removesuffix("/")
        host, port = _split_authority(rest.removeprefix("*."))
        return cls(host, port, is_wildcard=rest.startswith("*."), allows_plain_http=text.startswith("http://"))

    def matches(self, endpoint: Endpoint) -> bool:
        if self.addresses:
            return endpoint.address is not None and endpoint.address in self.addresses
        if not self.host:
            return endpoint.address is None
        if endpoint.port not in ((self.port,) if self.port else DEFAULT_PORTS.values()):
            return False
        return endpoint.host.endswith(f".{self.host}") if self.is_wildcard else endpoint.host == self.host
