"""The locations of workspaces and of each caller's private folder."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from core.base.files import expand_user
from core.platforms.types import Caller
from core.settings.profiles import Profile

CONTAINER_WORKSPACE = "/workspace"


def workspace_of(profile: Profile, caller: Caller) -> Path:
    """Return the caller's workspace on this host, which may not exist yet. Admins share one; members do not."""
    if caller.is_admin:
        return shared_workspace(profile)
    return profile.home.path / "workspaces" / "people" / quote(caller.id, safe="")


def shared_workspace(profile: Profile) -> Path:
    """Return the admins' workspace on this host."""
    terminal = profile.settings.terminal
    # With any other backend, `cwd` names a folder on the remote machine.
    on_host = terminal.backend == "local" or terminal.docker_mount_cwd_to_workspace
    return default_workspace(profile) / expand_user(terminal.cwd if on_host else ".")


def default_workspace(profile: Profile) -> Path:
    return profile.home.path / "workspaces" / "main"


def private_folder(profile: Profile, caller: Caller) -> Path:
    """Return the caller's folder for temporary files and caches. Its path is short, to fit a Unix socket's."""
    return profile.home.path / "cache" / "sandbox" / caller_hash(caller)


def caller_hash(caller: Caller, *details: object) -> str:
    """Return a short hash of the caller and `details`. All admins count as the same caller."""
    return short_hash(("" if caller.is_admin else caller.id, *map(str, details)))


def user_home(profile: Profile) -> Path:
    return Path(profile.env.get("HOME") or Path.home())


def with_tilde(profile: Profile, folder: Path) -> str:
    """Format a path with `~` for the user's home."""
    home = user_home(profile)
    return str("~" / folder.relative_to(home) if folder.is_relative_to(home) else folder)


def short_hash(text: object) -> str:
    return hashlib.sha256(str(text).encode(errors="surrogateescape")).hexdigest()[:16]
