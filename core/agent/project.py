"""Finds and loads a workspace's project files, such as `AGENTS.md`.

The gateway itself only lists names. Contents are read in the caller's sandbox, because any file may be a symlink.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from core.agent import documents
from core.base.errors import UserError
from core.base.text import shorten
from core.terminals.workspaces import named_workspace

if TYPE_CHECKING:
    from core.runs.execution import Execution
    from core.terminals.files import MachineFiles

log = logging.getLogger(__name__)

PROJECT_FILE_NAMES = (".talaria.md", "TALARIA.md", ".hermes.md", "HERMES.md")
AGENTS_FILE = "AGENTS.md"
SKIPPED_FOLDERS = (
    "node_modules",
    "vendor",
    "third_party",
    "site-packages",
    "venv",
    "__pycache__",
    "dist",
    "build",
    "target",
)
MAX_ENTRIES = 20_000  # directory entries examined in one search
MAX_DEPTH = 6
MAX_FILES = 30
MAX_IGNORE_RULES = 1000  # in one `.gitignore`
MAX_WILDCARDS = 2  # in one rule
MAX_FOLDER_LENGTH = 255  # the longest folder path that ignore rules are matched against
TOTAL_LIMIT_FACTOR = 3  # the limit for all files together, as a multiple of the limit for one


class ProjectFiles(NamedTuple):
    """The project files and `.gitignore` files that were found, relative to the workspace."""

    files: list[Path]
    ignore_files: frozenset[Path] = frozenset()


async def load_project_context(execution: Execution, max_chars: int) -> str:
    """Return the workspace's project files as a section of the prompt, each truncated to `max_chars`."""
    profile, caller, workspace = execution.profile, execution.caller, execution.spec.workspace
    folder = execution.workspace
    # Only an admin can name a workspace outside the home.
    is_named = folder == named_workspace(profile) or not folder.is_relative_to(profile.home.root)
    if not folder.is_dir() or not (found := await asyncio.to_thread(find_project_files, folder, is_named)).files:
        return ""
    from core.terminals.terminals import Terminals

    terminals = execution.services.get(Terminals)
    try:
        machine = await terminals.machine(profile, caller, execution.audience, workspace)
        if machine.folder is None:  # commands run on another machine
            return ""
        files = await terminals.files(profile, caller, execution.audience, workspace)
    except UserError as error:
        log.warning("Skipping the project files: %s", error)
        return ""
    parts, remaining = [], TOTAL_LIMIT_FACTOR * max_chars
    for path in (await _drop_ignored(files, found))[:MAX_FILES]:
        if remaining <= 0:
            parts.append(f"Read {path} before you work in its folder.")
        elif text := shorten(execution.services.secrets.mask(await _read(files, path)), max_chars, whole=str(path)):
            parts.append(f"# Project file {path}\n{text}")
            remaining -= len(text)
    return "\n\n".join(parts)


def find_project_files(folder: Path, is_named: bool) -> ProjectFiles:
    """Return the first kind of project file that exists.

    The order is: one of `PROJECT_FILE_NAMES` here or in a parent up to the git root; `AGENTS.md` here, with those in
    subfolders; `CLAUDE.md`; Cursor's rules; `AGENTS.md` in subfolders only.

    Parents and subfolders count only for a folder that an admin named. In any other workspace, a subfolder may be
    anything that the agent downloaded.
    """
    upward = [folder, *folder.parents] if is_named else [folder]
    git_root_level = next((index for index, parent in enumerate(upward) if os.path.lexists(parent / ".git")), 0)
    for level, name in ((level, name) for level in range(git_root_level + 1) for name in PROJECT_FILE_NAMES):
        if os.path.isfile(upward[level] / name):  # noqa: PTH113 (it does not raise for an unreadable folder)
            return ProjectFiles([Path(*[".."] * level, name)])
    if not os.path.isfile(folder / AGENTS_FILE):  # noqa: PTH113
        with contextlib.suppress(OSError):
            for patterns in (["CLAUDE.md"], [".cursorrules", ".cursor/rules/*.mdc"]):
                if paths := [path.relative_to(folder) for pattern in patterns for path in sorted(folder.glob(pattern))]:
                    return ProjectFiles(paths)
    if is_named:
        return _walk(folder)
    return ProjectFiles([Path(AGENTS_FILE)] if os.path.lexists(folder / AGENTS_FILE) else [])


def _walk(root: Path) -> ProjectFiles:
    """Find the `AGENTS.md` and `.gitignore` files under `root`, shallowest first."""
    files, ignore_files = [], set()
    queue = deque([Path()])
    seen = 0
    while queue and seen < MAX_ENTRIES:
        folder = queue.popleft()
        with contextlib.suppress(OSError), os.scandir(root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                seen += 1
                if entry.name == AGENTS_FILE:
                    files.append(folder / AGENTS_FILE)
                elif entry.name == ".gitignore":
                    ignore_files.add(folder / entry.name)
                elif len(folder.parts) < MAX_DEPTH and _should_descend(entry):
                    queue.append(folder / entry.name)
    return ProjectFiles(files, frozenset(ignore_files))


def _should_descend(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name not in SKIPPED_FOLDERS


async def _drop_ignored(files: MachineFiles, found: ProjectFiles) -> list[Path]:
    """Drop the files whose folder git ignores.

    A file that is itself ignored is kept, because people ignore their own `AGENTS.md` and still want it read.
    """
    kept = found.files[: 4 * MAX_FILES]
    for ignore_file in sorted(found.ignore_files):
        if below := [path for path in kept if ignore_file.parent in path.parent.parents]:
            ignored = await asyncio.to_thread(
                _match_ignored, await _read(files, ignore_file), ignore_file.parent, below
            )
            kept = [path for path in kept if path not in ignored]
    return kept


def _match_ignored(text: str, folder: Path, paths: list[Path]) -> set[Path]:
    from pathspec import GitIgnoreSpec  # slow to import

    # Skip rules with many wildcards: each one multiplies the matching time, and the file is untrusted.
    lines = [line for line in text.splitlines()[:MAX_IGNORE_RULES] if len(re.findall(r"\*+", line)) <= MAX_WILDCARDS]
    try:
        rules = GitIgnoreSpec.from_lines(lines)
    except ValueError:  # a pattern that git would skip
        return set()
    folders = {path: f"{path.parent.relative_to(folder)}/" for path in paths}
    return {path for path, name in folders.items() if len(name) > MAX_FOLDER_LENGTH or rules.match_file(name)}


async def _read(files: MachineFiles, path: Path) -> str:
    try:
        return documents.decode(await files.read(f"./{path}", documents.MAX_BYTES), str(path))
    except UserError as error:
        log.warning("Skipping a project file: %s", error)
        return f"[Left out. {error}]"
