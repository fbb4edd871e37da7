"""Where each audience's workspaces and stored files are on this host.

The sandbox cannot stop a command from asking whether a path exists, and what its size is. So each of these folders has
a part in its name that other audiences cannot work out.
"""

import hashlib
import hmac
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from core.base.files import expand_user
from core.base.home import Home
from core.platforms.audience import TEAM, Audience, AudienceKind
from core.platforms.types import OPERATOR, Caller
from core.settings.profiles import Profile

CONTAINER_WORKSPACE = "/workspace"


def workspace_of(profile: Profile, caller: Caller, audience: Audience) -> Path:
    """Return the caller's workspace in an audience, which may not exist yet.

    A person has one in private. In a room the admins share one, and each member has their own. A folder that
    `terminal.cwd` names is shared on purpose, and the admins work there in every audience.
    """
    if caller.is_admin and (named := named_workspace(profile)):
        return named
    root = profile.home.path / "workspaces"
    # A workspace from Talaria 0.1 that `core.maintenance.old_workspaces` could not rename.
    if audience == Audience.person(caller.id) and (old := root.joinpath("people", quote(caller.id, safe=""))).is_dir():
        return old
    return root / with_secret_suffix(profile.home, workspace_name(caller, audience))


def list_rooms(profile: Profile) -> list[Audience]:
    """Return the audiences, other than people, in which somebody has a workspace."""
    ids = (from_file_name(folder.name) for folder in profile.home.path.glob("workspaces/rooms/*"))
    return [TEAM if room == TEAM.key else Audience(AudienceKind.ROOM, room) for room in ids]


def workspace_name(caller: Caller, audience: Audience) -> str:
    """Return the name of the caller's own workspace, as a relative path."""
    if audience == Audience.person(caller.id):
        return f"people/{file_name(caller.id)}"
    return f"rooms/{file_name(audience.id or audience.key)}/{'admins' if caller.is_admin else file_name(caller.id)}"


def named_workspace(profile: Profile) -> Path | None:
    """Return the folder on this host that `terminal.cwd` names, if it names one."""
    terminal = profile.settings.terminal
    # With any other backend, `cwd` names a folder on the remote machine.
    on_host = terminal.backend == "local" or terminal.docker_mount_cwd_to_workspace
    return main_folder(profile) / expand_user(terminal.cwd) if on_host and terminal.cwd != "." else None


def main_folder(profile: Profile) -> Path:
    """Return the admins' folder, which belongs to no one audience. A relative `terminal.cwd` starts there."""
    return profile.home.path / "workspaces" / "main"


def audience_folder(profile: Profile, audience: Audience) -> Path:
    """Return the folder for an audience's received files, shared files and skills. Commands can only read it."""
    return profile.home.path.joinpath("audiences", with_secret_suffix(profile.home, file_name(audience.key)))


def skills_folder(profile: Profile, audience: Audience) -> Path:
    return profile.home.path / "skills" if audience == TEAM else audience_folder(profile, audience) / "skills"


def browser_folder(profile: Profile, audience: Audience) -> Path:
    """Return the folder for an audience's browser profile. It holds cookies, so commands cannot read it."""
    return profile.home.path / "cache" / "browser" / with_secret_suffix(profile.home, file_name(audience.key))


def coding_agent_folder(profile: Profile, caller: Caller, audience: Audience) -> Path:
    """Return the folder for an outside coding agent's sessions, with a subfolder for each card."""
    return profile.home.path / "coding-agents" / _secret_hash(profile.home, caller_hash(caller, audience))


def output_folder(profile: Profile, caller: Caller, audience: Audience) -> Path:
    """Return the folder for saved tool output. It has the same readers as the caller's own workspace."""
    return profile.home.tool_output / _secret_hash(profile.home, caller_hash(caller, audience))


def readable_folders(profile: Profile, caller: Caller, audience: Audience) -> list[Path]:
    """Return the folders in the home, besides the workspace and the team's skills, that a run may read."""
    folders = [audience_folder(profile, owner) for owner in audience.readable]
    folders.append(output_folder(profile, caller, audience))
    if caller.is_admin and audience.is_person and main_folder(profile).is_dir():
        folders.append(main_folder(profile))
    return folders


def private_folder(profile: Profile, caller: Caller, audience: Audience) -> Path:
    """Return the workspace's folder for temporary files and caches. Its path is short, to fit a Unix socket's."""
    return profile.home.path / "cache" / "sandbox" / _secret_hash(profile.home, caller_hash(caller, audience))


def caller_hash(caller: Caller, audience: Audience, *details: object) -> str:
    """Return a short hash of `details` and of whose workspace this is.

    Persistent remote machines are found by it, so it must not change.
    """
    owner = workspace_name(caller, audience)
    if audience == Audience.person(caller.id):
        owner = "" if caller.id == OPERATOR.id else caller.id
    return short_hash((owner, *map(str, details)))


def with_secret_suffix(home: Home, name: str) -> str:
    return f"{name}.{_secret_hash(home, name)}"


def _secret_hash(home: Home, name: str) -> str:
    return hmac.digest(home.folder_key, name.encode(), "sha256").hex()[:12]


@lru_cache(maxsize=1024)
def file_name(key: str) -> str:
    """Return a person's id or an audience's key as the name of a file, such as `slack+C042`.

    It has no colon, on which PATH is split, and no percent sign, which LLVM's tools replace in an output path.
    """
    return quote(key, safe="").replace("%3A", "+").replace("%", "@")


def from_file_name(name: str) -> str:
    return unquote(name.replace("@", "%").replace("+", ":"))


def user_home(profile: Profile) -> Path:
    return Path(profile.env.get("HOME") or Path.home())


def with_tilde(profile: Profile, folder: Path) -> str:
    """Format a path with `~` for the user's home."""
    home = user_home(profile)
    return str("~" / folder.relative_to(home) if folder.is_relative_to(home) else folder)


def short_hash(text: object) -> str:
    return hashlib.sha256(str(text).encode(errors="surrogateescape")).hexdigest()[:16]
