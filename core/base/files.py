"""Files that people name or edit: replacing one whole, and saying why one cannot be used."""

import codecs
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from core.base.errors import UserError


def expand_user(path: str) -> Path:
    """With `~` filled in. `Path.expanduser` would raise on `~name` if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def replace_file(path: Path, text: str) -> None:
    """Atomically, readable by its owner alone, and through a link rather than over it."""
    import tempfile  # commands that only read start faster without it

    target = path.resolve()
    with report_write_errors(path):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        owner = (target if target.exists() else target.parent).stat()
        has_mark = target.exists() and target.read_bytes().startswith(codecs.BOM_UTF8)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
            with (draft := Path(folder, target.name)).open("wb") as file:
                file.write(text.encode("utf-8-sig" if has_mark else "utf-8", "surrogateescape"))
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(0o600)
            if os.geteuid() == 0:  # an edit under sudo must not lock the service out
                os.chown(draft, owner.st_uid, owner.st_gid)
            draft.replace(target)


@contextlib.contextmanager
def report_read_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError("Cannot read {path}: {cause}.", path=str(path), cause=error.strerror or "") from None


@contextlib.contextmanager
def report_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError("Cannot write {path}: {cause}.", path=str(path), cause=error.strerror or "") from None


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
