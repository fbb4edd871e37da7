"""Reads a command's request: where it goes, and whether it only downloads."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from core.base.hosts import DEFAULT_PORTS, Endpoint

if TYPE_CHECKING:
    import h11

MAX_QUERY_BYTES = 4 * 2**20  # of a POST body that only says what to download

Headers = list[tuple[bytes, bytes]]  # with names in lower case

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection", b"te"),
    *(b"trailer", b"upgrade", b"expect", b"alt-svc"),
}
_METHOD_OVERRIDES = (b"x-http-method", b"x-http-method-override", b"x-method-override")
_ABSOLUTE_URL = re.compile(r"(https?)://([^/?#]*)([^#]*)", re.IGNORECASE)
_GIT_FETCH_LINE = re.compile(
    rb"(want|want-ref|have|done|shallow|deepen(-since|-not|-relative)?|filter|command=(fetch|ls-refs|bundle-uri)|agent"
    rb"|object-format|session-id|peel|symrefs|unborn|ref-prefix|thin-pack|no-progress|include-tag|ofs-delta"
    rb"|sideband-all|packfile-uris|wait-for-done)([ =][^\n]*)?\n?"
)


@dataclass(frozen=True)
class Request:
    """A request's head, as it will be sent on."""

    method: str
    scheme: str
    endpoint: Endpoint
    path: str  # with the query
    headers: Headers

    @classmethod
    def parse(cls, head: h11.Request, tunnel: tuple[str, Endpoint] | None) -> Request:
        """Raises `ValueError` for a bad target. Inside a tunnel, its scheme and endpoint apply."""
        target = head.target.decode("ascii")
        if tunnel and target.startswith("/"):
            (scheme, endpoint), path = tunnel, target
        elif not tunnel and (url := _ABSOLUTE_URL.fullmatch(target)):
            scheme, path = url[1].lower(), "/" + url[3].removeprefix("/")
            endpoint = Endpoint.parse(url[2], DEFAULT_PORTS[scheme])
        else:
            raise ValueError(f"{target[:100]!a} is not an address that a proxy can fetch")
        # The client's own Host header could name another site behind the same server.
        headers = [(name, value) for name, value in end_to_end(head.headers) if name != b"host"]
        host = (b"host", endpoint.authority(scheme).encode())
        return cls(head.method.decode("ascii"), scheme, endpoint, path, [host, *headers])

    def header(self, wanted: bytes) -> bytes:
        return next((value for name, value in self.headers if name == wanted), b"")

    @property
    def has_body(self) -> bool:
        return bool(self.header(b"transfer-encoding") or int(self.header(b"content-length") or 0))

    @property
    def may_be_query(self) -> bool:
        """Whether this is one of the POST requests that only say what to download, if its body agrees."""
        return self.method == "POST" and "?" not in self.path and self.path.endswith(tuple(_QUERIES))

    def is_download(self, body: bytes) -> bool:
        """Whether the request changes nothing on its host. `body` is read only if `may_be_query`."""
        if len(body) > MAX_QUERY_BYTES or any(map(self.header, _METHOD_OVERRIDES)):
            return False
        if not self.may_be_query:
            return self.method in ("GET", "HEAD") and not self.has_body
        is_valid = next(check for ending, check in _QUERIES.items() if self.path.endswith(ending))
        try:
            if self.header(b"content-encoding") == b"gzip":
                unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
                body = unpacker.decompress(body, MAX_QUERY_BYTES)
                if not unpacker.eof or unpacker.unused_data:
                    return False
            return is_valid(body)
        except (ValueError, RecursionError, zlib.error):
            return False

    def __str__(self) -> str:
        return f"{self.method} {self.endpoint.authority(self.scheme)}{self.path.partition('?')[0][:200]}"


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the headers that a proxy passes on. Of two that give the body's length, only the one that wins stays."""
    kept = [(name, value) for name, value in headers if name not in _HOP_BY_HOP]
    is_chunked = any(name == b"transfer-encoding" for name, _ in kept)
    return [(name, value) for name, value in kept if not (is_chunked and name == b"content-length")]


def _is_git_fetch(body: bytes) -> bool:
    """Whether the body is a list of git's packets, each a line of a fetch. A packet starts with its length in hex."""
    start = 0
    while start < len(body):
        length = int(body[start : start + 4], 16)
        is_separator = length in (0, 1, 2)
        if not (is_separator or (length > 4 and _GIT_FETCH_LINE.fullmatch(body, start + 4, start + length))):
            return False
        start += max(length, 4)
    return start == len(body)


def _is_lfs_download(body: bytes) -> bool:
    query = json.loads(body)
    keys = {"operation", "objects", "transfers", "ref", "hash_algo"}
    return isinstance(query, dict) and query.get("operation") == "download" and query.keys() <= keys


def _is_npm_audit(body: bytes) -> bool:
    """Whether the body maps package names to lists of versions, as `npm install` sends for its warnings."""
    query = json.loads(body)
    return isinstance(query, dict) and all(isinstance(versions, list) for versions in query.values())


_QUERIES = {
    "/git-upload-pack": _is_git_fetch,
    "/info/lfs/objects/batch": _is_lfs_download,
    "/-/npm/v1/security/advisories/bulk": _is_npm_audit,
}
