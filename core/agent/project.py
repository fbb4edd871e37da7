"""The project files of a workspace, such as `AGENTS.md`.

The gateway looks only at names. Contents are read under the caller's confinement, since any of them may be a link.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from core.agent import documents
from core.base.errors import UserError
from core.terminals.terminals import Terminals
from core.terminals.workspaces import workspace_of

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
MAX_ENTRIES = 20_000  # that the walk looks at
MAX_DEPTH = 6
MAX_FILES = 30
MAX_IGNORE_RULES = 1000  # in one `.gitignore`
MAX_WILDCARDS = 2  # in one rule
MAX_FOLDER_LENGTH = 255  # characters of the path that a rule is tried on
TOTAL_LIMIT_FACTOR = 3  # all the files together get this many times what one does


@dataclass(frozen=True)
class ProjectFiles:
    """Paths are relative to the workspace."""

    files: list[Path]
    ignore_files: frozenset[Path] = frozenset()


async def load_project_context(execution: Execution, cap: int) -> str:
    folder = (
        Path(execution.spec.workspace)
        if execution.spec.workspace
        else workspace_of(execution.profile, execution.caller)
    )
    if not folder.is_dir() or not (found := await asyncio.to_thread(find_project_files, folder)).files:
        return ""
    terminals, whose = (
        execution.services.get(Terminals),
        (execution.profile, execution.caller, execution.spec.workspace),
    )
    try:
        if (await terminals.machine(*whose)).folder is None:  # the commands work on another machine's files
            return ""
        files = await terminals.files(*whose)
    except UserError as error:
        log.warning("Project files are left out: %s", error)
        return ""
    parts, room = [], TOTAL_LIMIT_FACTOR * cap
    for path in (await _drop_ignored(files, found))[:MAX_FILES]:
        if room <= 0:
            parts.append(f"Read {path} before you work in its folder.")
        elif text := documents.truncate_middle(execution.services.secrets.mask(await _read(files, path)), cap):
            parts.append(f"# Project file {path}\n{text}")
            room -= len(text)
    return "\n\n".join(parts)


def find_project_files(folder: Path) -> ProjectFiles:
    """The first kind that is there. `AGENTS.md` files with none at the top come last."""
    upward = [folder, *folder.parents]
    height = next((index for index, each in enumerate(upward) if os.path.lexists(each / ".git")), 0)
    for level, name in ((level, name) for level in range(height + 1) for name in PROJECT_FILE_NAMES):
        if os.path.isfile(upward[level] / name):  # noqa: PTH113 (it takes an unreadable folder for an empty one)
            return ProjectFiles([Path(*[".."] * level, name)])
    if not os.path.isfile(folder / AGENTS_FILE):  # noqa: PTH113
        with contextlib.suppress(OSError):
            for kind in (["CLAUDE.md"], [".cursorrules", ".cursor/rules/*.mdc"]):
                if paths := [path.relative_to(folder) for pattern in kind for path in sorted(folder.glob(pattern))]:
                    return ProjectFiles(paths)
    return _walk(folder)


def _walk(root: Path) -> ProjectFiles:
    """Shallowest first."""
    files, ignore_files, queue, seen = [], set(), deque([Path()]), 0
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
    """A file is left out if its folder is ignored. People ignore their own `AGENTS.md` and still want it read."""
    kept = found.files[: 4 * MAX_FILES]
    for ignore_file in sorted(found.ignore_files):
        if below := [path for path in kept if ignore_file.parent in path.parent.parents]:
            ignored = await asyncio.to_thread(
                _match_ignored, await _read(files, ignore_file), ignore_file.parent, below
            )
            kept = [path for path in kept if path not in ignored]
    return kept


def _match_ignored(text: str, folder: Path, paths: list[Path]) -> set[Path]:
    from pathspec import GitIgnoreSpec

    # Each star multiplies the time that a rule can take, and anyone may have written these.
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
        log.warning("A project file is left out: %s", error)
        return f"[Left out. {error}]"
