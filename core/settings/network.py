"""Settings for what confined commands may reach, and for the credentials that they may use."""

from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field

from core.base.hosts import HostPattern
from core.settings.section import NameList, Section, section


def _check_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    for host in hosts:
        HostPattern.parse(host)
    return hosts


def _require_named_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    if not (hosts and all(HostPattern.parse(host).host for host in hosts)):
        raise ValueError("name the hosts that may get the secret; `*` and address ranges are too wide")
    return hosts


def _check_ranges(ranges: tuple[str, ...]) -> tuple[str, ...]:
    for text in ranges:
        ip_network(text, strict=False)
    return ranges


HostList = Annotated[NameList, AfterValidator(_check_hosts)]


class ProxySection(Section):
    default_hosts: bool = True
    """Let commands download from the big code hosts, documentation sites and this machine's package registries."""
    download_hosts: HostList = ()
    """More hosts that commands may download from: `name`, `*.name`, `name:port` or an address range."""
    extra_allowed_hosts: HostList = ()
    """Hosts that commands may reach freely, uploads included."""
    upstream_deny_cidrs: Annotated[NameList, AfterValidator(_check_ranges)] = ()
    """Address ranges that no approval opens, besides cloud metadata addresses."""
    enforce_on_docker: bool = True
    """Give `docker` and `singularity` containers no network but the proxy. Off: an open one, and no credentials."""


class CredentialSection(Section):
    key_env: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The variable that holds the secret. Commands find a stand-in under the same name."""
    hosts: Annotated[NameList, AfterValidator(_require_named_hosts)]
    """The only hosts that get the secret. Over plain HTTP, only those written with `http://`."""
    username: str = Field(default="x-access-token", pattern=r"^[^:\s]+$")
    """The user name that git sends with it."""
    rooms: NameList = ()
    """The rooms in which it may be used, each `platform:chat`, or `*`."""
    people: NameList = ()
    """Who may use it in private, each `platform:user`, or `*`. With no `rooms` either: the admins."""
    ask_to_write: bool = True
    """Ask an admin before it is used for anything but a download, such as a push."""


class NetworkSettings(Section):
    proxy: ProxySection = section(ProxySection)
    credentials: dict[str, CredentialSection] = section()
    """Secrets that commands can use and cannot see, by name."""
