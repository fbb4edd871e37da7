"""Decides which paths a confined command may access, and builds the Landlock rules for that.

Landlock can only grant access. To hide a path inside a granted folder, each folder above it is split: its other entries
are granted one by one and the folder itself is not, so it cannot be listed or given new files.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from core.base.errors import UserError
from core.base.files import expand_user, is_under
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.terminals import landlock
from core.terminals.landlock import FileAccess, Ruleset
from core.terminals.workspaces import main_folder, named_workspace, user_home, workspace_of

CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".netrc", ".pgpass", ".my.cnf", ".vault-token"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".terraform.d", ".modal.toml", ".config/gcloud", ".config/rclone"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".config/containers/auth.json"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".gem/credentials", ".cache/huggingface/token"),
    *(".hermes", ".talaria", ".codex", ".claude", ".claude.json", ".config/daytona", ".config/op"),
    *(".bash_history", ".zsh_history", ".mozilla", ".config/google-chrome", ".config/chromium"),
)
SYSTEM_CREDENTIALS = (
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/ssl/private",
    "/etc/credstore",
    "/run/credentials",
    "/run/secrets",
)
SYSTEM = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/nix", "/snap", "/proc", "/sys")
NAME_SERVICES = ("/run/systemd/resolve", "/run/systemd/userdb", "/run/nscd")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
MAX_CACHED_RULESETS = 64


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

    @cached_property
    def resolved(self) -> "PathPolicy":
        """This policy with symbolic links resolved, and with the skills folder among the readable paths."""
        groups = (tuple(map(os.path.realpath, paths)) for paths in (self.readable, self.writable, self.hidden))
        readable, writable, hidden = groups
        skills = os.path.realpath(self.skills)
        return PathPolicy((*readable, skills), writable, hidden, os.path.realpath(self.user_home), skills)

    def can_read(self, path: str) -> bool:
        return self._is_granted(path, self.resolved.readable + self.resolved.writable)

    def can_write(self, path: str) -> bool:
        """Whether a file can be created or replaced there. This needs write access to its folder."""
        folder = str(Path(path).parent)
        while not Path(folder).exists():
            folder = str(Path(folder).parent)
        return (
            self._is_granted(path, self.resolved.writable)
            and not self.contains_hidden(folder)
            and not self.is_dotfile(path)
        )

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


def path_policy_for(profile: Profile, caller: Caller, *writable: Path, read_only: Iterable[Path] = ()) -> PathPolicy:
    """Build a caller's policy. An admin can read everything but secrets; a member, only system files and tools."""
    home = user_home(profile)
    named = list(filter(None, [named_workspace(profile)]))
    readable = ["/", *map(str, named)] if caller.is_admin else [*SYSTEM, *map(str, _toolchains(profile))]
    readable += map(str, read_only)
    hidden = [*_secret_paths(profile), *(home / name for name in CREDENTIALS), "/dev"]
    hidden += [path for path in SYSTEM_CREDENTIALS if os.access(path, os.R_OK)]  # usually only root can read them
    if not caller.is_admin:
        hidden += named
    skills = profile.home.path / "skills"
    return PathPolicy(tuple(readable), tuple(map(str, writable)), tuple(map(str, hidden)), str(home), str(skills))


def check_workspace(profile: Profile, caller: Caller, audience: Audience, workspace: Path) -> None:
    """Refuse a workspace inside a hidden folder. A card can name any folder, which would expose its contents."""
    own = workspace_of(profile, caller, audience)
    if workspace == own:
        return
    path, root = Path(os.path.realpath(workspace)), profile.home.root
    boards = (root / "kanban" / "workspaces", *root.glob("kanban/boards/*/workspaces"))
    if path.is_relative_to(own.resolve()) or any(folder.resolve() in path.parents for folder in boards):
        return
    if caller.is_admin and path.is_relative_to(main_folder(profile).resolve()):  # an admin named it
        return
    if any(is_under(str(path), hidden) for hidden in path_policy_for(profile, caller).resolved.hidden):
        raise UserError("{folder} is private, so it cannot be a workspace.", folder=str(workspace))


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


def _toolchains(profile: Profile) -> Iterator[Path]:
    """Yield the folders on the PATH and the library folders next to them, which pyenv and nvm need."""
    home = user_home(profile)
    for entry in map(Path, profile.env.get("PATH", "").split(os.pathsep)):
        if entry.is_absolute() and not home.is_relative_to(entry):
            yield entry
            if entry.name in ("bin", "shims"):
                yield from (entry.parent / name for name in ("lib", "libexec", "include", "versions", "pyvenv.cfg"))


class RulesetCache:
    """Caches each policy's ruleset until one of its split folders changes.

    Building a ruleset takes system calls for every entry of every split folder.
    """

    def __init__(self) -> None:
        self._cache: dict[PathPolicy, _CachedRuleset] = {}

    async def get(self, policy: PathPolicy) -> Ruleset:
        cached = self._cache.pop(policy, None)
        if cached is None or not cached.is_current():
            cached = await asyncio.to_thread(_CachedRuleset, policy)
        self._cache[policy] = cached
        if len(self._cache) > MAX_CACHED_RULESETS:
            del self._cache[next(iter(self._cache))]
        return cached.ruleset


class _CachedRuleset:
    """A ruleset, with the state of the folders that it was built from."""

    def __init__(self, policy: PathPolicy) -> None:
        self.ruleset = Ruleset()
        self._policy = policy
        self._stamps: dict[tuple[str, bool], object] = {}
        for root in policy.resolved.readable:
            self._grant_root(root, FileAccess.READ)
        for root in policy.resolved.writable:
            self._grant_root(root, FileAccess.READ | FileAccess.WRITE)
        for device in DEVICES:
            self.ruleset.allow(device, FileAccess.READ_FILE | FileAccess.WRITE_FILE | FileAccess.TRUNCATE)
        for folder in NAME_SERVICES:
            self.ruleset.allow(os.path.realpath(folder), FileAccess.READ | FileAccess.CONNECT)
        # Semaphores need /dev/shm. Other users share it, so listing it is not granted.
        if not policy.contains_hidden(memory := os.path.realpath("/dev/shm")):
            self.ruleset.allow(memory, FileAccess.READ_FILE | FileAccess.WRITE ^ FileAccess.CONNECT)

    def is_current(self) -> bool:
        return all(_stamp(*key) == stamp for key, stamp in self._stamps.items())

    def _grant_root(self, root: str, access: FileAccess) -> None:
        self._stamps[root, False] = _stamp(root, False)
        self._grant(root, access, [path for path in self._policy.resolved.hidden if is_under(path, root)])

    def _grant(self, path: str, access: FileAccess, hidden: list[str]) -> None:
        if path in hidden:
            return
        if FileAccess.WRITE in access and self._policy.is_dotfile(path):
            access = FileAccess.READ
        if not hidden:
            self.ruleset.allow(path, access)
            return
        self._stamps[path, True] = _stamp(path, True)
        if not any(Path(hidden_path).is_dir() for hidden_path in hidden):
            self.ruleset.allow(path, FileAccess.READ_DIR)  # only files are hidden here, and names are not secret
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    self._grant(
                        entry.path, access, [hidden_path for hidden_path in hidden if is_under(hidden_path, entry.path)]
                    )


def _stamp(path: str, with_entries: bool) -> object:
    """Return a value that changes when the path is replaced or, with `with_entries`, when its entries change."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns if with_entries else None


def check_sandbox() -> tuple[bool, str]:
    """Whether this kernel has the sandbox, and a sentence that says how complete it is."""
    version = landlock.version()
    if not version:
        return False, (
            "There is no sandbox: it needs Linux 5.19 with Landlock enabled. Members get no shell, and an admin's"
            " commands ask unless they only read. The docker backend works without it."
        )
    if version < landlock.SCOPES_VERSION:
        return True, "The sandbox guards files and sockets, but a command can kill the gateway. Linux 6.12 stops that."
    return True, f"The sandbox is available (Landlock {version})."
