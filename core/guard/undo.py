"""Finds the files in a workspace that a checkpoint could not bring back and a build could not remake."""

import os
import re
import stat
from collections.abc import Iterator

from core.guard.words import ANY_NAME, UNKNOWN

# Checkpoints leave these folders out, because an install or a test run makes them again.
GENERATED_FOLDERS = frozenset(("node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"))
MAX_ENTRIES = 200_000  # a folder with more counts as impossible to bring back
MAX_WILDCARDS = 3  # matching takes time to this power, so a pattern with more is matched by its two ends alone

_BUILD_FOLDERS = GENERATED_FOLDERS | {"build", "_build", "dist", "target", "venv", ".tox", ".nox", ".next", ".gradle"}
_BUILD_FILE = re.compile(r".*\.(o|a|so|pyc|class|whl|egg-info)")
_GLOB_PARTS = re.compile(rf"(/{ANY_NAME}/|/\*|\[[^]/]+\]|[*?{ANY_NAME}{UNKNOWN}])")
_AS_REGEX = {f"/{ANY_NAME}/": "/(.*/)?", "/*": r"/(?!\.)[^/]*", "*": "[^/]*", ANY_NAME: ".*", UNKNOWN: ".*"}


def is_build_output(relative_path: str) -> bool:
    return any(name in _BUILD_FOLDERS or _BUILD_FILE.fullmatch(name) for name in relative_path.split("/"))


def find_unsaved(pattern: str, max_file_bytes: float, *, recursive: bool) -> str | None:
    """Return a git history or a file too large to save that `pattern` matches or, if `recursive`, contains.

    `pattern` is an absolute path, and may have globs and the placeholders of `core.guard.words`.
    """
    literal, *rest = parts = _GLOB_PARTS.split(pattern)
    if len(rest) > 2 * MAX_WILDCARDS:
        parts = [literal, UNKNOWN, rest[-1]]
    regex = "".join(_AS_REGEX.get(part, "[^/]") if index % 2 else re.escape(part) for index, part in enumerate(parts))
    matches = re.compile(regex + ("(/.*)?" if recursive else ""), re.DOTALL).fullmatch
    root = literal if not rest or rest[0].startswith("/") else literal.rpartition("/")[0]
    for count, path in enumerate(_walk(root) if rest or recursive else [root]):
        if count > MAX_ENTRIES:
            return root
        if matches(path) and (recursive if path.endswith("/.git") else _file_size(path) > max_file_bytes):
            return path
    return None


def _file_size(path: str) -> int:
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _walk(root: str) -> Iterator[str]:
    """Yield `root`, and the files and `.git` folders under it that are not build output."""
    yield root
    for folder, folders, files in os.walk(root):
        if ".git" in folders:
            yield f"{folder}/.git"
        folders[:] = [name for name in folders if name != ".git" and not is_build_output(name)]
        yield from (f"{folder}/{name}" for name in files if name != ".git" and not is_build_output(name))
