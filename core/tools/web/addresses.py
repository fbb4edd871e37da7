"""Checks which URLs and IP addresses the web tools may reach, to prevent server-side request forgery (SSRF)."""

from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address

from yarl import URL

from core.base.errors import UserError
from core.network.addresses import Scope, resolve_host, scope_of
from core.settings.agent import SecuritySection

MAX_URL_LENGTH = 8000


def parse_url(text: str) -> URL:
    """Parse an http or https URL, assuming https if it has no scheme. Raises `UserError` for anything else."""
    text = text.strip().removeprefix("<").removesuffix(">")
    try:
        url = URL(text if "://" in text else f"https://{text}")
        if url.scheme in ("http", "https") and url.host and url.port and len(text) <= MAX_URL_LENGTH:
            return url
    except ValueError:
        pass
    raise UserError("{url} is not an http or https address.", url=text[:200])


def is_allowed(address: IPv4Address | IPv6Address, security: SecuritySection) -> bool:
    """Whether web tools may connect to an address. An IPv6 address that embeds an IPv4 one is judged by that."""
    scope = scope_of(address)
    return scope is Scope.PUBLIC or (security.allow_private_urls and scope is not Scope.FORBIDDEN)


def is_blocked(url: URL, security: SecuritySection) -> bool:
    """Whether the URL's host, or a parent domain, is on the website blocklist."""
    blocklist = security.website_blocklist
    hosts = {(host or "").rstrip(".") for host in (url.host, url.raw_host)}
    domains = blocklist.domains if blocklist.enabled else ()
    rules = [domain.lower().rpartition("://")[2].partition("/")[0] for domain in domains]
    return any(fnmatchcase(host, rule) or fnmatchcase(host, f"*.{rule}") for rule in rules for host in hosts)


async def resolve_allowed(url: URL, security: SecuritySection) -> list[str]:
    """Return the host's addresses, or raise `UserError` unless all of them are allowed.

    Connect to exactly these, because a second DNS lookup could return others.
    """
    host = url.raw_host or ""
    if is_blocked(url, security):
        raise UserError("{host} is on the website blocklist.", host=host)
    try:
        addresses = await resolve_host(host)
    except (OSError, UnicodeError):
        raise UserError("Cannot find the host {host}.", host=host) from None
    if not all(is_allowed(ip_address(address), security) for address in addresses):
        raise UserError("{host} is a private address, which web tools do not reach.", host=host)
    return addresses
