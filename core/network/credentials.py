"""Credentials that a command can use and cannot see. It holds a stand-in, which the proxy replaces on the way out."""

import base64
import binascii
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field, replace

from core.base.hosts import Endpoint, HostPattern
from core.base.secrets import is_secret_name
from core.network.requests import Request
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.network import CredentialSection
from core.settings.profiles import Profile


@dataclass(frozen=True)
class Credential:
    """A secret, with the hosts that may receive it."""

    name: str
    variable: str  # where a command finds the stand-in
    secret: str = field(repr=False)
    hosts: tuple[HostPattern, ...]
    username: str = "x-access-token"
    ask_to_write: bool = True

    @property
    def stand_in(self) -> str:
        """It is no secret, since it works only on the connections of a command that holds the credential."""
        return f"talaria-stand-in-{self.name.encode().hex()}-0"

    def is_for(self, endpoint: Endpoint, scheme: str = "https") -> bool:
        return any(host.matches(endpoint) and (scheme == "https" or host.allows_plain_http) for host in self.hosts)


def credentials_for(profile: Profile, caller: Caller, audience: Audience) -> tuple[Credential, ...]:
    """Return the credentials in the settings that this caller may use in this audience."""
    return tuple(
        Credential(
            name, entry.key_env, secret, tuple(map(HostPattern.parse, entry.hosts)), entry.username, entry.ask_to_write
        )
        for name, entry in profile.settings.credentials.items()
        if (secret := profile.env.get(entry.key_env)) and _may_use(entry, caller, audience)
    )


def _may_use(entry: CredentialSection, caller: Caller, audience: Audience) -> bool:
    """What a credential fetches is shown to the audience, so a listed person cannot bring it into any room."""
    if not (entry.rooms or entry.people):
        return caller.is_admin and audience.is_person
    return not {"*", audience.id}.isdisjoint(entry.people if audience.is_person else entry.rooms)


@dataclass(frozen=True)
class SignedRequest:
    """A request with the secrets put in."""

    request: Request
    credentials: tuple[Credential, ...]  # those that it uses
    secrets: tuple[bytes, ...] = field(repr=False)  # in each form that it sends them
    has_other_login: bool  # it also carries a cookie or a key of the command's own


def sign(request: Request, credentials: Iterable[Credential]) -> SignedRequest:
    """Replace the stand-ins of the credentials that are for the request's host.

    Only headers that are named for a secret are changed, because a host may repeat or store any other part.
    """
    usable = [credential for credential in credentials if credential.is_for(request.endpoint, request.scheme)]
    headers, used, secrets, has_other_login = [], {}, [], False
    for name, value in request.headers:
        if name == b"cookie":
            has_other_login = True
        elif is_secret_name(name.decode()):
            credential, value = _replace_stand_in(value, usable)
            if credential:
                used[credential.name] = credential
                secrets += [credential.secret.encode(), value.rpartition(b" ")[2]]
            else:
                has_other_login = True
        headers.append((name, value))
    if used:  # a compressed response could not be searched for the secret
        headers = [header for header in headers if header[0] != b"accept-encoding"]
        headers.append((b"accept-encoding", b"identity"))
    return SignedRequest(replace(request, headers=headers), tuple(used.values()), tuple(set(secrets)), has_other_login)


def _replace_stand_in(value: bytes, credentials: Sequence[Credential]) -> tuple[Credential | None, bytes]:
    """Return the credential whose stand-in is the header's token, or its Basic user or password, and the new value."""
    scheme, space, token = value.rpartition(b" ")
    is_basic = scheme.lower() == b"basic"
    try:
        parts = base64.b64decode(token).split(b":", 1) if is_basic else [token]
    except binascii.Error:
        return None, value
    for credential in credentials:
        if (stand_in := credential.stand_in.encode()) in parts:
            token = b":".join(credential.secret.encode() if part == stand_in else part for part in parts)
            return credential, scheme + space + (base64.b64encode(token) if is_basic else token)
    return None, value


class SecretInResponse(Exception):
    """A host repeated a secret that it was sent."""


async def stop_at_secret(chunks: AsyncIterator[bytes], secrets: Sequence[bytes]) -> AsyncIterator[bytes]:
    """Pass the chunks on, and raise before any byte of a secret. An ending that may start one is held back."""
    held = b""
    async for chunk in chunks:
        data = held + chunk
        if any(secret in data for secret in secrets):
            raise SecretInResponse
        sizes = (size for secret in secrets for size in range(1, len(secret)) if data.endswith(secret[:size]))
        end = len(data) - max(sizes, default=0)
        held = data[end:]
        yield data[:end]
    yield held
