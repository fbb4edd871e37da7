"""The code hosts and documentation sites that any command may download from.

A download's address can carry data. So no host is listed whose users can read its request log or run code on it, as
they can on `*.github.io` and `*.readthedocs.io`, nor one that fetches any address on request, as Wikipedia's citation
service does. Package registries are found at run time: see `registries.py`.
"""

from core.base.hosts import Endpoint, HostPattern
from core.settings.network import ProxySection

CODE_HOSTS = (
    *("github.com", "api.github.com", "codeload.github.com", "raw.githubusercontent.com"),
    *("media.githubusercontent.com", "gist.github.com", "gist.githubusercontent.com"),
    *("gitlab.com", "bitbucket.org", "api.bitbucket.org", "codeberg.org", "git.sr.ht", "git.kernel.org"),
)
# These answer only to a query that the code host has signed.
SIGNED_STORAGE_HOSTS = (
    "objects.githubusercontent.com",
    "release-assets.githubusercontent.com",
    "github-cloud.githubusercontent.com",
)
DOCUMENTATION_SITES = (
    *("docs.python.org", "peps.python.org", "packaging.python.org", "developer.mozilla.org", "nodejs.org"),
    *("www.typescriptlang.org", "doc.rust-lang.org", "docs.rs", "go.dev", "en.cppreference.com", "man7.org"),
    *("docs.oracle.com", "learn.microsoft.com", "docs.github.com", "docs.gitlab.com", "git-scm.com"),
    *("docs.docker.com", "kubernetes.io", "docs.aws.amazon.com", "www.postgresql.org", "www.sqlite.org"),
    "www.rfc-editor.org",
)
DEFAULT_HOSTS = tuple(map(HostPattern.parse, (*CODE_HOSTS, *SIGNED_STORAGE_HOSTS, *DOCUMENTATION_SITES)))


def is_built_in(endpoint: Endpoint) -> bool:
    return any(pattern.matches(endpoint) for pattern in DEFAULT_HOSTS)


def is_download_host(settings: ProxySection, endpoint: Endpoint) -> bool:
    """Whether this list or the settings let anyone download from the endpoint unasked."""
    named = map(HostPattern.parse, (*settings.download_hosts, *settings.extra_allowed_hosts))
    return any(pattern.matches(endpoint) for pattern in named) or (settings.default_hosts and is_built_in(endpoint))
