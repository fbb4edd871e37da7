"""Where each person's files are."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from core.base.files import expand_user
from core.platforms.types import Caller
from core.settings.profiles import Profile

CONTAINER_WORKSPACE = "/workspace"


def workspace_of(profile: Profile, caller: Caller) -> Path:
    """On the gateway's host. Admins share one; each member has their own. It may not exist yet."""
    if caller.is_admin:
        return shared_workspace(profile)
    return profile.home.path / "workspaces" / "people" / quote(caller.id, safe="")


def shared_workspace(profile: Profile) -> Path:
    terminal = profile.settings.terminal
    # Elsewhere `cwd` names a folder of another machine.
    on_host = terminal.backend == "local" or terminal.docker_mount_cwd_to_workspace
    return default_workspace(profile) / expand_user(terminal.cwd if on_host else ".")


def default_workspace(profile: Profile) -> Path:
    return profile.home.path / "workspaces" / "main"


def private_folder(profile: Profile, caller: Caller) -> Path:
    """For temporary files and tool caches. Short, as the path of a Unix socket in it must be."""
    return profile.home.path / "cache" / "sandbox" / caller_hash(caller)


def caller_hash(caller: Caller, *details: object) -> str:
    """The same for all admins."""
    return short_hash(("" if caller.is_admin else caller.id, *map(str, details)))


def user_home(profile: Profile) -> Path:
    return Path(profile.env.get("HOME") or Path.home())


def with_tilde(profile: Profile, folder: Path) -> str:
    home = user_home(profile)
    return str("~" / folder.relative_to(home) if folder.is_relative_to(home) else folder)


def short_hash(text: object) -> str:
    return hashlib.sha256(str(text).encode(errors="surrogateescape")).hexdigest()[:16]
