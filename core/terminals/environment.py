"""Chooses the environment variables that child processes receive."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from core.base.secrets import is_secret_name
from core.platforms.types import Caller
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.sandbox import PathPolicy

_BLOCKED_NAMES = re.compile(
    r"^(NOTIFY_SOCKET|WATCHDOG_.*|LISTEN_(FDS|PID|FDNAMES)|CREDENTIALS_DIRECTORY|TALARIA_JOB|(OLD)?PWD)$"
    r"|(^|_)(TOKEN|SECRET|PASSWORD|PASSPHRASE|PASS|ACCESS_KEY|PRIVATE_KEY|DSN|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
_ADDRESS_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_ALLOWED_FOR_MEMBERS = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME|(?i:(https?|all|no)_proxy)|SSL_CERT_\w+|\w+_CA_(BUNDLE|CERTS)"
)
_SESSION_SOCKETS = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DISPLAY")
# A confined command has caches of its own, so it cannot plant anything in one that an unconfined command trusts.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
}
NON_INTERACTIVE = {"TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "PYTHONUNBUFFERED": "1"}


def without_secrets(services: Services) -> dict[str, str]:
    """Return this process's environment without secrets, for use by a child."""
    services.profiles.get(services.home.profile)  # loading the profile registers its secrets for masking
    kept = {
        name: value
        for name, value in services.environ.items()
        if not (is_secret_name(name) or _BLOCKED_NAMES.search(name) or _ADDRESS_WITH_PASSWORD.search(value))
        and services.secrets.mask(value) == value
    }
    return {"PATH": os.defpath, **kept}


def with_machines_python(variables: Mapping[str, str], *, confined: bool) -> dict[str, str]:
    """Return the variables with Talaria's own virtual environment deactivated, for the agent's commands.

    Its `pip` would install into Talaria, and fails in the sandbox, which hides Talaria's source. The Python that it was
    made from goes last on the PATH, in case the machine has no other. Outside the sandbox the environment itself goes
    last, so that an approved command still finds `talaria`.
    """
    own, entries = os.path.realpath(f"{sys.prefix}/bin"), variables["PATH"].split(os.pathsep)
    others = [entry for entry in entries if os.path.realpath(entry) != own]
    if sys.prefix == sys.base_prefix or others == entries:
        return dict(variables)
    path = os.pathsep.join([*others, f"{sys.base_prefix}/bin" if confined else own])
    return {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"} | {"PATH": path}


def for_sandbox(variables: Mapping[str, str], caller: Caller, private: Path, policy: PathPolicy) -> dict[str, str]:
    """Return the environment of a confined command. A member gets only a short list of variables."""
    variables = with_machines_python(variables, confined=True)
    if caller.is_admin:
        kept = {name: value for name, value in variables.items() if name not in _SESSION_SOCKETS}
        if any(f"{policy.user_home}/{name}" in policy.hidden for name in (".gitconfig", ".config/git/config")):
            kept["GIT_CONFIG_GLOBAL"] = os.devnull  # git refuses to run if it finds settings that it cannot read
    else:
        kept = {name: value for name, value in variables.items() if _ALLOWED_FOR_MEMBERS.fullmatch(name)}
        kept["HOME"] = str(private)
    return kept | {name: f"{private}/cache/{folder}" for name, folder in _CACHES.items()} | {"TMPDIR": f"{private}/tmp"}


def passthrough_variables(profile: Profile, caller: Caller, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the settings explicitly pass to an admin's commands."""
    if not caller.is_admin:
        return {}
    terminal = profile.settings.terminal
    passed = {name: profile.env[name] for name in terminal.env_passthrough if name in profile.env}
    if terminal.backend == "docker":
        known = {**profile.env, **environ}
        passed |= terminal.docker_env | {name: known[name] for name in terminal.docker_forward_env if name in known}
    return passed
