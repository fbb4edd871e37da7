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
from core.refusal import Refusal
from core.terminals.terminals import Terminals
from core.terminals.workspaces import workspace_of

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.terminals.files import Files

log = logging.getLogger(__name__)

OWN_NAMES = (".talaria.md", "TALARIA.md", ".hermes.md", "HERMES.md")
AGENTS = "AGENTS.md"
VENDORED = ("node_modules", "vendor", "third_party", "site-packages", "venv", "__pycache__", "dist", "build", "target")
MOST_ENTRIES = 20_000  # that the walk looks at
DEEPEST = 6
MOST_FILES = 30
MOST_RULES = 1000  # in one `.gitignore`
MOST_STARS = 2  # in one rule
LONGEST_FOLDER = 255  # characters of the path that a rule is tried on
TOTAL_CAPS = 3  # all the files together get this many times what one does


@dataclass(frozen=True)
class Found:
    """Paths are relative to the workspace."""

    files: list[Path]
    ignore_files: frozenset[Path] = frozenset()


async def context(turn: Turn, cap: int) -> str:
    folder = Path(turn.work.workspace) if turn.work.workspace else workspace_of(turn.profile, turn.caller)
    if not folder.is_dir() or not (found := await asyncio.to_thread(find, folder)).files:
        return ""
    terminals, whose = turn.services.get(Terminals), (turn.profile, turn.caller, turn.work.workspace)
    try:
        if (await terminals.machine(*whose)).folder is None:  # the commands work on another machine's files
            return ""
        files = await terminals.files(*whose)
    except Refusal as refusal:
        log.warning("Project files are left out: %s", refusal)
        return ""
    parts, room = [], TOTAL_CAPS * cap
    for path in (await _not_ignored(files, found))[:MOST_FILES]:
        if room <= 0:
            parts.append(f"Read {path} before you work in its folder.")
        elif text := documents.capped(turn.services.secrets.mask(await _read(files, path)), cap):
            parts.append(f"# Project file {path}\n{text}")
            room -= len(text)
    return "\n\n".join(parts)


def find(folder: Path) -> Found:
    """The first kind that is there. `AGENTS.md` files with none at the top come last."""
    upward = [folder, *folder.parents]
    height = next((index for index, each in enumerate(upward) if os.path.lexists(each / ".git")), 0)
    for level, name in ((level, name) for level in range(height + 1) for name in OWN_NAMES):
        if os.path.isfile(upward[level] / name):  # noqa: PTH113 (it takes an unreadable folder for an empty one)
            return Found([Path(*[".."] * level, name)])
    if not os.path.isfile(folder / AGENTS):  # noqa: PTH113
        with contextlib.suppress(OSError):
            for kind in (["CLAUDE.md"], [".cursorrules", ".cursor/rules/*.mdc"]):
                if paths := [path.relative_to(folder) for pattern in kind for path in sorted(folder.glob(pattern))]:
                    return Found(paths)
    return _walk(folder)


def _walk(root: Path) -> Found:
    """Shallowest first."""
    files, ignore_files, queue, seen = [], set(), deque([Path()]), 0
    while queue and seen < MOST_ENTRIES:
        folder = queue.popleft()
        with contextlib.suppress(OSError), os.scandir(root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                seen += 1
                if entry.name == AGENTS:
                    files.append(folder / AGENTS)
                elif entry.name == ".gitignore":
                    ignore_files.add(folder / entry.name)
                elif len(folder.parts) < DEEPEST and _is_own_folder(entry):
                    queue.append(folder / entry.name)
    return Found(files, frozenset(ignore_files))


def _is_own_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name not in VENDORED


async def _not_ignored(files: Files, found: Found) -> list[Path]:
    """A file is left out if its folder is ignored. People ignore their own `AGENTS.md` and still want it read."""
    kept = found.files[: 4 * MOST_FILES]
    for ignore_file in sorted(found.ignore_files):
        if below := [path for path in kept if ignore_file.parent in path.parent.parents]:
            ignored = await asyncio.to_thread(_ignored, await _read(files, ignore_file), ignore_file.parent, below)
            kept = [path for path in kept if path not in ignored]
    return kept


def _ignored(text: str, folder: Path, paths: list[Path]) -> set[Path]:
    from pathspec import GitIgnoreSpec

    # Each star multiplies the time that a rule can take, and anyone may have written these.
    lines = [line for line in text.splitlines()[:MOST_RULES] if len(re.findall(r"\*+", line)) <= MOST_STARS]
    try:
        rules = GitIgnoreSpec.from_lines(lines)
    except ValueError:  # a pattern that git would skip
        return set()
    folders = {path: f"{path.parent.relative_to(folder)}/" for path in paths}
    return {path for path, name in folders.items() if len(name) > LONGEST_FOLDER or rules.match_file(name)}


async def _read(files: Files, path: Path) -> str:
    try:
        return documents.decoded(await files.read(f"./{path}", documents.LARGEST), str(path))
    except Refusal as refusal:
        log.warning("A project file is left out: %s", refusal)
        return f"[Left out. {refusal}]"
