"""What every command may read outside its workspace, and what none may."""

import contextlib
import functools
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from core.settings.profiles import Profile
from core.terminals.workspaces import user_home

SYSTEM = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/nix", "/snap", "/proc", "/sys")
SYSTEM_DATA = ("/etc/resolv.conf", "/var/lib/dpkg", "/var/lib/apt/lists", "/var/cache/fontconfig", "/var/lib/texmf")
# The names below are in the user's home. Credentials stay hidden inside a workspace or a granted folder.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".netrc", ".pgpass", ".my.cnf", ".vault-token"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".terraform.d", ".modal.toml", ".config/gcloud", ".config/rclone"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".config/containers/auth.json"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".gem/credentials", ".cache/huggingface/token"),
    *(".hermes", ".talaria", ".codex", ".claude", ".claude.json", ".config/daytona", ".config/op"),
    *(".bash_history", ".zsh_history", ".mozilla", ".config/google-chrome", ".config/chromium"),
)
SYSTEM_CREDENTIALS = ("/run/credentials", "/run/secrets")
_TOOLCHAINS = (
    *(".rustup", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs"),
    *(".local/share/mise/installs", ".asdf/installs", ".sdkman/candidates", ".volta/tools"),
)
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "versions", "version", "pyenv.d", "plugins", "pyvenv.cfg")
_TOOL_SETTINGS = (
    *(".gitconfig", ".config/git/config", ".config/git/ignore", ".config/git/attributes", ".gitignore_global"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".config/go/env", ".tool-versions"),
)
_HOLDS_SECRET = re.compile(rb"://[^/\s]+:[^/\s]*@|https?://[^/\s]+@|(token|pass(word)?|extraheader)\s*=", re.IGNORECASE)
_RESCAN_SECONDS = 600


def toolchains(profile: Profile) -> Iterator[Path]:
    """Yield the folders on the PATH, the library folders next to them, and those of version managers."""
    home = user_home(profile)
    yield from (home / name for name in _TOOLCHAINS)
    own_python = f"{sys.base_prefix}/bin"  # `environment.with_machines_python` may add it to the PATH
    for entry in map(Path, dict.fromkeys([*profile.env.get("PATH", "").split(os.pathsep), own_python])):
        if entry.is_absolute() and not home.is_relative_to(entry) and f"/{entry.parts[1]}" not in SYSTEM:
            yield entry
            if entry.name in ("bin", "shims") and entry.parent != home:
                yield from (entry.parent / name for name in _BESIDE_PROGRAMS)


def tool_settings(home: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the user's settings files for git and the package managers, each with whether it holds a secret."""
    for name in _TOOL_SETTINGS:
        with contextlib.suppress(OSError):
            yield home / name, bool(_HOLDS_SECRET.search((home / name).read_bytes()))


def private_system_files() -> tuple[str, ...]:
    """Return what the gateway's user can read in /etc and other users cannot, such as the host's keys."""
    return _scan_etc(Path("/etc").stat().st_mtime_ns, int(time.monotonic() / _RESCAN_SECONDS))


@functools.lru_cache(maxsize=1)
def _scan_etc(*cache_key: int) -> tuple[str, ...]:
    return tuple(private_entries("/etc"))


def private_entries(folder: str) -> Iterator[str]:
    """Yield the files and folders under `folder` that this user can read and that are closed to others."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    continue
                if not entry.stat().st_mode & stat.S_IROTH:
                    if os.access(entry.path, os.R_OK) or os.access(entry.path, os.X_OK):
                        yield entry.path
                elif entry.is_dir():
                    yield from private_entries(entry.path)
