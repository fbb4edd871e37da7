"""Files that the gateway keeps for an audience, outside any workspace: received files and saved tool output.

The gateway writes them on its own host, where commands can only read them. A container has their folders mounted at the
same paths. Any other remote machine is sent a copy.
"""

from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.base.files import draft_for, report_write_errors
from core.platforms.audience import Audience
from core.settings.profiles import Profile
from core.terminals.workspaces import audience_folder

if TYPE_CHECKING:
    from core.terminals.files import MachineFiles

_UPLOAD = 'mkdir -p -- "${1%/*}" && cat >"$1.$$" && chmod a-w -- "$1.$$" && mv -f -- "$1.$$" "$1"'
_LIST = '[ ! -d "$1" ] || find "$1" -type f -print0'


def received_folder(profile: Profile, audience: Audience, session_or_card: str) -> Path:
    return audience_folder(profile, audience) / "received" / session_or_card


def shared_folder(profile: Profile, audience: Audience) -> Path:
    """Return the folder for the files that people gave to an audience with `/share`."""
    return audience_folder(profile, audience) / "shared"


def is_copied(profile: Profile) -> bool:
    """Return whether commands run on a machine that cannot see this host's folders."""
    return profile.settings.terminal.backend not in ("local", "docker", "singularity")


def path_on_machine(profile: Profile, user_home: str, path: Path) -> str:
    """Return the path by which commands know a stored file or folder."""
    if is_copied(profile):
        return f"{user_home.rstrip('/')}/talaria/stored/{path.relative_to(profile.home.path)}"
    return os.path.realpath(path)


async def save(profile: Profile, files: MachineFiles, path: Path, content: bytes) -> str:
    """Store a file at `path`, and return its path on the machine that `files` belongs to."""
    await asyncio.to_thread(write, path, content)
    target = path_on_machine(profile, files.paths.home, path)
    if is_copied(profile):
        await _run(files, _UPLOAD, target, content)
    return target


async def copy_missing(profile: Profile, files: MachineFiles, audience: Audience, session: str) -> None:
    """Send a remote machine the session's received files and the audience's shared ones, where it lacks them.

    It lacks those that arrived in another person's turn, or before its disk was replaced.
    """
    shared = (shared_folder(profile, owner) for owner in audience.readable)
    for folder in (received_folder(profile, audience, session), *shared):
        if not (stored := await asyncio.to_thread(_list_files, folder)):
            continue
        present = (await _run(files, _LIST, path_on_machine(profile, files.paths.home, folder))).split(b"\0")
        for path in stored:
            if os.fsencode(target := path_on_machine(profile, files.paths.home, path)) not in present:
                await _run(files, _UPLOAD, target, await asyncio.to_thread(path.read_bytes))


def _list_files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def write(path: Path, content: bytes) -> None:
    """Store a file on this host only."""
    with report_write_errors(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with draft_for(path) as draft:
            draft.write_bytes(content)
            draft.chmod(0o444)  # a container's user may not be the gateway's; the home itself is closed to other users


async def delete_copy(profile: Profile, files: MachineFiles, path: Path) -> None:
    """Delete a remote machine's copy of a stored file or folder."""
    await _run(files, 'rm -rf -- "$1"', path_on_machine(profile, files.paths.home, path))


async def delete_workspace(files: MachineFiles) -> None:
    """Empty a workspace on a remote machine."""
    await _run(files, 'find "$1" -mindepth 1 -maxdepth 1 -exec rm -rf -- {} +', files.paths.workspace)


async def _run(files: MachineFiles, script: str, path: str, data: bytes | None = None) -> bytes:
    from core.terminals.machine import run_and_capture, sh_argv

    result = await run_and_capture(files.machine.run, *sh_argv(script, path), data=data)
    if result.code:
        raise UserError("Cannot use {path}: {cause}", path=path, cause=result.stderr)
    return result.stdout
