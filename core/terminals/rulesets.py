"""Turns a sandbox's paths into Landlock rules.

Landlock can only grant access. To hide a path inside a granted folder, each folder above it is split: its other entries
are granted one by one and the folder itself is not, so it cannot be listed or given new files.
"""

import contextlib
import os
from collections.abc import Iterator

from core.terminals.landlock import FileAccess, Ruleset
from core.terminals.sandbox import DEVICES, PathPolicy, Sandbox

_READ_AND_WRITE = FileAccess.READ | FileAccess.WRITE
_READ_AND_DELETE = FileAccess.READ | FileAccess.REMOVE | FileAccess.CONNECT
_USER_LOOKUP = "/run/systemd/userdb"
_HOST_LOOKUP = "/run/systemd/resolve"


@contextlib.contextmanager
def build_ruleset(sandbox: Sandbox, *, supervised: bool, serves_proc: bool) -> Iterator[Ruleset]:
    """Build the rules from what is on disk now.

    If `supervised`, shared memory is left to `devices`. If `serves_proc`, the files in /proc are left to `proc_files`.
    """
    policy, writing = sandbox.paths.resolved, _READ_AND_WRITE if sandbox.may_write else _READ_AND_DELETE
    roots = dict.fromkeys(policy.readable, FileAccess.READ) | dict.fromkeys(policy.writable, writing)
    hidden = (*policy.hidden, "/proc") if serves_proc else policy.hidden
    with Ruleset(refuse_tcp=not sandbox.open_network) as ruleset:
        for root, access in roots.items():
            inside = root.rstrip("/") + "/"
            _grant(ruleset, policy, root, access, [path for path in hidden if path == root or path.startswith(inside)])
        if serves_proc:
            ruleset.allow("/proc", FileAccess.READ_DIR)
        if policy.private_tmp:
            ruleset.allow("/tmp", writing)
        for device in (*DEVICES, os.path.realpath("/dev/ptmx")):
            ruleset.allow(device, FileAccess.READ_FILE | FileAccess.WRITE_FILE | FileAccess.TRUNCATE)
        ruleset.allow(_USER_LOOKUP, FileAccess.READ | FileAccess.CONNECT)
        if sandbox.open_network:  # otherwise a name that is looked up would carry data out
            ruleset.allow(_HOST_LOOKUP, FileAccess.READ | FileAccess.CONNECT)
        if not policy.contains_hidden(memory := os.path.realpath("/dev/shm")):
            # A semaphore gets its name from a hard link, which needs only the right to make files.
            everything = FileAccess.READ_FILE | FileAccess.WRITE ^ FileAccess.CONNECT
            ruleset.allow(memory, FileAccess.MAKE_FILE if supervised else everything)
        yield ruleset


def _grant(ruleset: Ruleset, policy: PathPolicy, path: str, access: FileAccess, hidden: list[str]) -> None:
    if path in hidden:
        return
    if FileAccess.REMOVE in access and policy.is_dotfile(path):
        access = FileAccess.READ
    if not hidden:
        ruleset.allow(path, access)
        return
    # Names are not secret where only files are hidden, nor in /etc, whose folders many programs list.
    if path == "/etc" or not any(map(os.path.isdir, hidden)):
        ruleset.allow(path, FileAccess.READ_DIR)
    by_entry: dict[str, list[str]] = {}
    for hidden_path in hidden:
        by_entry.setdefault(hidden_path[len(path) :].lstrip("/").partition("/")[0], []).append(hidden_path)
    entries: dict[str, os.DirEntry[str]] = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(path) as found:
        entries = {entry.name: entry for entry in found if not entry.is_symlink()}
    special = {name for name in entries if name in by_entry or name.startswith(".")}
    ruleset.allow_entries(path, [entry for name, entry in entries.items() if name not in special], access)
    for name in special:
        _grant(ruleset, policy, f"{path.rstrip('/')}/{name}", access, by_entry.get(name, []))
