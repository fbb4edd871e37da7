"""What a request may hold if its host is open only for downloads: what to download, and nothing else."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from core.network import queries
from core.network.credentials import SignedRequest
from core.network.plain_addresses import is_plain_address
from core.network.requests import Headers, Request

_MEDIA_TYPE = (
    rb"\*/\*|text/(html|plain|markdown)|application/(json|xml|octet-stream|x-git-upload-pack-(request|result)"
    rb"|vnd\.(git-lfs\+json|npm\.install-v1\+json|pypi\.simple\.v1\+(json|html)"
    rb"|github(\.v3)?(\.(raw|diff|patch|html|sha))?(\+json)?))"
)
# The headers that are passed on. Each is a list, of which only the items that match are kept.
_HEADER_ITEMS = {
    b"accept": re.compile(rb"(%b)(; ?q=[01](\.\d\d?)?)?" % _MEDIA_TYPE),
    b"accept-encoding": re.compile(rb"gzip|deflate|br|zstd|identity"),
    b"content-type": re.compile(rb"(%b)(; charset=utf-8)?" % _MEDIA_TYPE),
    b"git-protocol": re.compile(rb"version=[012]"),
    b"range": re.compile(rb"bytes=\d{0,12}-\d{0,12}"),
}
_MAX_HEADER_ITEMS = 6
# A registry may publish what each download's User-Agent says. Code hosts need to know only that it is git.
_GIT_AGENT, _OTHER_AGENT = b"git/2", b"talaria"


@dataclass(frozen=True)
class Download:
    """What the proxy sends in place of a command's request."""

    request: Request
    body: bytes
    on_answer: Callable[[bool], object] | None = None  # is called once, with whether it was sent and not found


def objection_to(signed: SignedRequest, body: bytes) -> str:
    """Return why a download could carry data to its host even with `plain_download`, or "" if it could not."""
    request = signed.request
    if not is_plain_address(request.endpoint, request.path):
        return "whose address is long, or has parameters or parts that a download does not need"
    if (login := request.header(b"authorization")) and not _holds_secret(login, signed):
        return "which has a login of its own"  # an account's owner can read what was asked in its name
    return "which sends names of refs" if queries.holds_ref_names(body) else ""


def plain_download(signed: SignedRequest, body: bytes) -> Download:
    """Return the download with only the headers that it needs, and those in which the proxy has put a secret."""
    request = signed.request
    is_git = request.header(b"user-agent").startswith(b"git/")
    headers: Headers = [(b"host", request.header(b"host")), (b"user-agent", _GIT_AGENT if is_git else _OTHER_AGENT)]
    for name, pattern in _HEADER_ITEMS.items():
        items = dict.fromkeys(filter(pattern.fullmatch, map(bytes.strip, request.header(name).split(b","))))
        is_stale_range = name == b"range" and request.header(b"if-range")  # without its condition, ask for the whole
        if items and not is_stale_range:
            headers.append((name, b", ".join(list(items)[:_MAX_HEADER_ITEMS])))
    headers += [(name, value) for name, value in request.headers if _holds_secret(value, signed)]
    if request.method == "POST":
        headers.append((b"content-length", b"%d" % len(body)))
    return Download(replace(request, headers=headers), body)


def _holds_secret(value: bytes, signed: SignedRequest) -> bool:
    return value.rpartition(b" ")[2] in signed.secrets
