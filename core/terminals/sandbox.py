"""Describes what a confined process may do: its paths, its network and its resources."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from core.base.errors import UserError
from core.base.files import expand_user, is_under
from core.platforms.audience import Audience
from core.platforms.types import OPERATOR, Caller
from core.settings.profiles import Profile
from core.terminals import allowlist
from core.terminals.workspaces import main_folder, named_workspace, user_home, workspace_of

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


@dataclass(frozen=True)
class PathPolicy:
    """The paths that a caller may read and write.

    The deepest listed path that contains a file decides its access. At equal depth, `hidden` wins.
    """

    readable: tuple[str, ...]
    writable: tuple[str, ...]
    hidden: tuple[str, ...]
    user_home: str
    skills: str  # readable too
    private_tmp: str = ""  # the folder that a command finds at /tmp, if it has its own
    granted: tuple[str, ...] = ()  # the readable paths that `granting` added
    is_resolved: bool = False

    @cached_property
    def resolved(self) -> "PathPolicy":
        """This policy with symbolic links resolved, and with the skills folder among the readable paths."""
        if self.is_resolved:
            return self
        resolve = _link_resolver()
        groups = (tuple(map(resolve, paths)) for paths in (self.readable, self.writable, self.hidden))
        readable, writable, hidden = groups
        skills = os.path.realpath(self.skills)
        home = os.path.realpath(self.user_home)
        return PathPolicy((*readable, skills), writable, hidden, home, skills, self.private_tmp, is_resolved=True)

    def granting(self, readable: Iterable[str], writable: Iterable[str]) -> "PathPolicy":
        """Return this policy with more paths, whose links must be resolved already. Private ones are left out."""
        policy = self.resolved
        readable, writable = ([path for path in paths if not self.is_private(path)] for paths in (readable, writable))
        policy = replace(
            policy,
            readable=(*policy.readable, *readable),
            writable=(*policy.writable, *writable),
            granted=(*policy.granted, *readable),
        )
        return policy.with_private_tmp(policy.private_tmp)

    def with_repository(self, folders: Sequence[Path], *, writable: bool) -> "PathPolicy":
        """Return this policy with a worktree's `git_folders`, and read access to the repository that holds them.

        Their links are not resolved again, because a command could have made one since they were checked.
        """
        policy, repository = self.resolved, [str(folder.parent) for folder in folders if folder.name == "objects"]
        more = map(str, folders if writable else ())
        return replace(policy, readable=(*policy.readable, *repository), writable=(*policy.writable, *more))

    def with_private_tmp(self, folder: str) -> "PathPolicy":
        """Return this policy with `folder` in place of /tmp, unless that would cover a path that it grants."""
        policy = self.resolved
        covers_granted = any(is_under(path, "/tmp") or path == "/" for path in policy.readable + policy.writable)
        return replace(policy, private_tmp="" if covers_granted else folder)

    def on_host(self, path: str) -> str:
        """Return the gateway's name for a path that a command uses."""
        return self.private_tmp + path.removeprefix("/tmp") if self.private_tmp and is_under(path, "/tmp") else path

    def is_private(self, path: str) -> bool:
        """Whether the path is closed to the caller whatever is granted."""
        return not self.can_read(path) and any(is_under(path, hidden) for hidden in self.resolved.hidden)

    def can_read(self, path: str) -> bool:
        return self._is_granted(path, self.resolved.readable + self.resolved.writable)

    def can_write(self, path: str) -> bool:
        """Whether a file can be created or replaced there. This needs write access to its folder."""
        folder = str(Path(path).parent)
        while not os.access(folder, os.F_OK):  # unlike `exists`, it does not raise for a closed folder
            folder = str(Path(folder).parent)
        return (
            self._is_granted(path, self.resolved.writable)
            and self._is_granted(folder, self.resolved.writable)
            and not self.contains_hidden(folder)
            and not self.is_dotfile(path)
        )

    def can_change(self, path: str) -> bool:
        """Whether an existing file's or folder's mode, owner and times can be changed."""
        is_granted = self._is_granted(path, self.resolved.writable)
        return is_granted and not self.contains_hidden(path) and not self.is_dotfile(path)

    def contains_hidden(self, folder: str) -> bool:
        return any(is_under(path, folder) for path in self.resolved.hidden)

    def is_dotfile(self, path: str) -> bool:
        """Whether this is a dotfile in the user's home.

        These stay read-only even if the workspace contains the home, because the next login would run them.
        """
        home = self.resolved.user_home
        return path.startswith(f"{home}/.") and not any(
            root.startswith(f"{home}/.") and is_under(path, root) for root in self.resolved.writable
        )

    def _is_granted(self, path: str, roots: Iterable[str]) -> bool:
        def depth(candidates: Iterable[str]) -> int:
            return max((len(root) for root in candidates if is_under(path, root)), default=0)

        return depth(roots) > depth(self.resolved.hidden)


def _link_resolver() -> Callable[[str], str]:
    """Return a `realpath` that looks at each folder only once. A policy has many paths in the same few folders."""

    @cache
    def resolve(path: str) -> str:
        folder, _, name = path.rpartition("/")
        if not folder or name in ("", ".", "..") or os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path)
        return f"{resolve(folder).rstrip('/')}/{name}"

    return resolve


@dataclass(frozen=True)
class Sandbox:
    """Everything that a confined process is allowed."""

    paths: PathPolicy
    max_memory_mb: int
    max_processes: int
    audience: str = ""  # it can connect to the servers of commands with the same key, or only to its own if empty
    ports: frozenset[int] = frozenset()  # the machine's own services that it can connect to
    open_network: bool = False
    min_free_disk_mb: int = 0
    may_write: bool = True  # otherwise the writable paths can only be read and deleted


def sandbox_for(profile: Profile, paths: PathPolicy) -> Sandbox:
    """Return a sandbox with these paths, the profile's limits and no network."""
    settings = profile.settings.terminal
    return Sandbox(paths, settings.max_memory_mb, settings.max_processes, min_free_disk_mb=settings.min_free_disk_mb)


def path_policy_for(profile: Profile, caller: Caller, *writable: Path, read_only: Iterable[Path] = ()) -> PathPolicy:
    """Build a caller's policy: system folders, toolchains and these paths. An admin also gets their tools' settings."""
    home, named = user_home(profile), list(filter(None, [named_workspace(profile)]))
    # A command could turn a toolchain folder in a workspace into a link to anything.
    tools = [
        str(path)
        for path in allowlist.toolchains(profile)
        if os.access(path, os.F_OK)  # unlike `exists`, it does not raise for another user's folder on the PATH
        and not any(is_under(str(path), str(folder)) for folder in (*named, *writable))
    ]
    allowed = [*allowlist.SYSTEM, *allowlist.SYSTEM_DATA, *tools, profile.home.root / "run" / "proxy", *read_only]
    hidden = [*_secret_paths(profile), *(f"{home}/{name}" for name in allowlist.CREDENTIALS), "/dev"]
    hidden += [*allowlist.SYSTEM_CREDENTIALS, *allowlist.private_system_files()]
    if caller.is_admin:
        allowed += named
        for path, holds_secret in allowlist.tool_settings(home):
            (hidden if holds_secret else allowed).append(path)
    else:
        hidden += named
    skills = profile.home.path / "skills"
    return PathPolicy(
        tuple(map(str, allowed)), tuple(map(str, writable)), tuple(map(str, hidden)), str(home), str(skills)
    )


def check_workspace(profile: Profile, caller: Caller, audience: Audience, workspace: Path) -> None:
    """Refuse a workspace inside a hidden folder. A card can name any folder, which would expose its contents."""
    own = workspace_of(profile, caller, audience)
    if workspace == own:
        return
    path, boards = Path(os.path.realpath(workspace)), _card_workspace_folders(profile.home.root)
    if path.is_relative_to(own.resolve()) or any(folder.resolve() in path.parents for folder in boards):
        return
    if caller.is_admin and path.is_relative_to(main_folder(profile).resolve()):  # an admin named it
        return
    if any(is_under(str(path), hidden) for hidden in path_policy_for(profile, caller).resolved.hidden):
        raise UserError("{folder} is private, so it cannot be a workspace.", folder=str(workspace))


def is_open_to_runs(profile: Profile, path: Path) -> bool:
    """Whether a run in some audience could read this path without asking."""
    home, settings = profile.home, profile.settings
    folders = [home.path / name for name in ("workspaces", "audiences", "cache/sandbox")]
    folders += [home.tool_output, *_card_workspace_folders(home.root)]
    named = [*settings.terminal.readable_paths]
    named += [folder for room in settings.rooms.values() for folder in (*room.folders, *room.read_only_folders)]
    policy = path_policy_for(profile, OPERATOR, *folders)
    policy = policy.granting([os.path.realpath(expand_user(folder)) for folder in named], ())
    return policy.can_read(os.path.realpath(path))


def _card_workspace_folders(root: Path) -> list[Path]:
    return [root / "kanban" / "workspaces", *root.glob("kanban/boards/*/workspaces")]


def git_folders(workspace: Path) -> list[Path]:
    """Return the folders that a linked git worktree writes to when it commits, excluding hooks and config."""
    with contextlib.suppress(OSError, ValueError):
        if not (workspace / ".git").is_file():
            return []
        own = Path(_first_line(workspace / ".git").removeprefix("gitdir: "))
        # A command can rewrite that file, so the repository must point back to it, and must contain no links.
        if own.parent.name == "worktrees" and _first_line(own / "gitdir") == str(workspace / ".git"):
            folders = (own, *(own.parent.parent / name for name in ("objects", "refs", "logs")))
            return [folder for folder in folders if folder.resolve() == folder]
    return []


def _first_line(path: Path) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsdecode(file.read(4096) or b"").partition("\n")[0]


def _secret_paths(profile: Profile) -> Iterator[Path]:
    yield profile.home.root
    for name in profile.home.profiles():
        folder = profile.home.for_profile(name).path
        candidates = (
            folder,
            *(folder / name for name in (".env", "config.yaml", "auth.json", "talaria.db", "workspaces")),
        )
        yield from (path for path in candidates if path.is_symlink())
    for path in (
        profile.env.get("CREDENTIALS_DIRECTORY"),
        profile.env.get("HERMES_HOME"),
        profile.settings.terminal.ssh_key,
    ):
        if path:
            yield expand_user(path)
