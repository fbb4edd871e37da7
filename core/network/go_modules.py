"""Finds the host that a download from a Go module proxy would reach.

Such a proxy, and Go's checksum database, fetch any module on demand from the host that its path names. So a made-up
path would carry data to anyone's server.
"""

import re
from urllib.parse import unquote

from core.base.hosts import Endpoint

# Domains of widely used modules, each run by one project.
MODULE_DOMAINS = frozenset(
    (
        *("golang.org", "google.golang.org", "cloud.google.com", "gopkg.in", "k8s.io", "sigs.k8s.io", "helm.sh"),
        *("go.uber.org", "go.opentelemetry.io", "go.opencensus.io", "go.etcd.io", "go.mongodb.org", "go.yaml.in"),
        *("gorm.io", "gonum.org", "modernc.org", "connectrpc.com", "cel.dev", "gotest.tools", "honnef.co", "mvdan.cc"),
        *("filippo.io", "rsc.io", "dario.cat"),
    )
)
_CHECKSUM_DATABASE = re.compile(r"^([^.]*)/sumdb/[^/]+/lookup/")  # a proxy passes these requests on to the database


def module_source(path: str) -> Endpoint | None:
    """Return the host of the module that a request's path names, unless it names none or a well-known one.

    The proxy may be under any folder, so the host is the first part with a dot. Raises `ValueError` for a path that
    a server could read in another way.
    """
    path = unquote(path.partition("?")[0]).lower()
    if not _asks_for_module(re.sub("/+", "/", path)):
        return None
    if re.search(r"/\.\.?[/;]|//|\\", path):
        raise ValueError("a module's path must be written plainly")
    module = _CHECKSUM_DATABASE.sub(r"\1/", path).partition("@")[0]
    host = next((part for part in module.split("/") if "." in part), None)
    return None if host is None or host in MODULE_DOMAINS else Endpoint.parse(host, 443)


def _asks_for_module(path: str) -> bool:
    return "/@v/" in path or "/@latest" in path or "/lookup/" in path.rpartition("@")[0]
