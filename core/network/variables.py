"""The environment variables that send a command's programs through the proxy, whatever their own settings say."""

import shlex
from collections.abc import Iterable, Iterator

from core.base.hosts import Endpoint
from core.network.certificates import BUNDLE_VARIABLES
from core.network.credentials import Credential

_PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    *("PIP_PROXY", "npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY"),
)
_BYPASS_VARIABLES = ("no_proxy", "NO_PROXY", "npm_config_noproxy")
_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0"  # where the servers that commands start are


def proxy_variables(address: Endpoint, bundle: str, credentials: Iterable[Credential]) -> dict[str, str]:
    """Return the variables for a command that finds the proxy at `address`, and its certificates in `bundle`."""
    url = f"http://{address}"
    variables = dict.fromkeys(_PROXY_VARIABLES, url) | dict.fromkeys(_BYPASS_VARIABLES, _LOOPBACK)
    variables |= dict.fromkeys(BUNDLE_VARIABLES, bundle) | {"NODE_USE_ENV_PROXY": "1"}
    variables["npm_config_audit"] = "false"  # or each install would upload the list of the project's packages
    git_config = [("http.proxy", url)]
    for credential in credentials:
        variables[credential.variable] = credential.stand_in
        git_config += _git_logins(credential)
    for number, (key, value) in enumerate(git_config):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables | {"GIT_CONFIG_COUNT": str(len(git_config))}


def _git_logins(credential: Credential) -> Iterator[tuple[str, str]]:
    """Yield the settings that make git log in to the credential's hosts with its stand-in."""
    answers = shlex.join((f"username={credential.username}", f"password={credential.stand_in}"))
    for host in credential.hosts:
        name = f"*.{host.host}" if host.is_wildcard else host.host
        for scheme in ("https", "http") if host.allows_plain_http else ("https",):
            authority = Endpoint(name, host.port).authority(scheme) if host.port else name
            key = f"credential.{scheme}://{authority}.helper"
            yield key, ""  # drops the user's own helpers, whose files the sandbox hides
            yield key, f"!printf '%s\\n' {answers} #"  # git adds an argument, which the comment swallows
