"""Helpers for files that people name or edit: atomic replacement, deletion, and readable errors."""

import codecs
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from core.base.errors import UserError


def expand_user(path: str) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, this does not raise on `~name` if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextlib.contextmanager
def draft_for(path: Path) -> Iterator[Path]:
    """Yield a path for the block to create. Unless the block fails, that file then replaces `path` atomically."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)


def replace_file(path: Path, text: str) -> None:
    """Write a file atomically, readable only by its owner. If `path` is a symlink, its target is replaced."""
    target = path.resolve()
    with report_write_errors(path):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        owner = (target if target.exists() else target.parent).stat()
        has_bom = target.exists() and target.read_bytes().startswith(codecs.BOM_UTF8)
        with draft_for(target) as draft:
            with draft.open("wb") as file:
                file.write(text.encode("utf-8-sig" if has_bom else "utf-8", "surrogateescape"))
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(0o600)
            if os.geteuid() == 0:  # an edit under sudo must not lock the service out
                os.chown(draft, owner.st_uid, owner.st_gid)


def remove_folder(folder: Path, *, ignore_errors: bool = False) -> None:
    """Delete a folder in which commands have run. They can leave read-only folders there, as Go's module cache is."""
    with contextlib.suppress(OSError):  # `rmtree` reports what is still in the way
        _allow_writing(folder)
        for _, subfolders, _, descriptor in os.fwalk(folder):
            for name in subfolders:
                _allow_writing(name, descriptor)
    shutil.rmtree(folder, ignore_errors=ignore_errors)


def _allow_writing(folder: Path | str, parent: int | None = None) -> None:
    """Follows no link, because a command that is still running could put one in the folder's place."""
    with contextlib.suppress(OSError, NotImplementedError, ValueError):  # the last two mean that it is a link
        os.chmod(folder, 0o700, dir_fd=parent, follow_symlinks=False)


@contextlib.contextmanager
def report_read_errors(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `UserError` that says `path` cannot be read."""
    try:
        yield
    except OSError as error:
        raise UserError("Cannot read {path}: {cause}.", path=str(path), cause=error.strerror or "") from error


@contextlib.contextmanager
def report_write_errors(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `UserError` that says `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise UserError("Cannot write {path}: {cause}.", path=str(path), cause=error.strerror or "") from error


def is_under(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies inside it. This compares text, so both must be normalized."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")
