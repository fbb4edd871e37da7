"""Reads a command's request: where it goes, and whether it only downloads."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from core.base.hosts import DEFAULT_PORTS, Endpoint
from core.network import queries

if TYPE_CHECKING:
    import h11

Headers = list[tuple[bytes, bytes]]  # with names in lower case

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection", b"te"),
    *(b"trailer", b"upgrade", b"expect", b"alt-svc"),
}
_METHOD_OVERRIDES = (b"x-http-method", b"x-http-method-override", b"x-method-override")
_ABSOLUTE_URL = re.compile(r"(https?)://([^/?#]*+)([^#]*)", re.IGNORECASE)  # `*+` keeps a mismatch linear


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
        return self.method == "POST" and queries.is_query_path(self.path)

    def download_body(self, body: bytes) -> bytes | None:
        """Return the body that the download needs, or None if the request may change something on its host.

        `body` is read only if `may_be_query`.
        """
        if any(map(self.header, _METHOD_OVERRIDES)):
            return None
        if self.may_be_query:
            return queries.rebuild_query(self.path, body, compressed=self.header(b"content-encoding") == b"gzip")
        return b"" if self.method in ("GET", "HEAD") and not self.has_body else None

    def __str__(self) -> str:
        return f"{self.method} {self.endpoint.authority(self.scheme)}{self.path.partition('?')[0][:200]}"


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the headers that a proxy passes on. Of two that give the body's length, only the one that wins stays."""
    kept = [(name, value) for name, value in headers if name not in _HOP_BY_HOP]
    is_chunked = any(name == b"transfer-encoding" for name, _ in kept)
    return [(name, value) for name, value in kept if not (is_chunked and name == b"content-length")]
