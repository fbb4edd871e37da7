"""Changes `config.yaml` and `.env`, and leaves the rest of each as its owner wrote it."""

import codecs
import contextlib
import fcntl
import io
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from core.refusal import Refusal
from gateway.config import files, keys, origins
from gateway.config.keys import Key
from gateway.config.splicing import Document

_BARE = re.compile(r"[\w@%+=:,./~-]*")


def edited_config(path: Path, changes: Mapping[Key, object]) -> str:
    document = Document(files.read_text(path), path)
    for key, value in changes.items():
        for place, item in origins.plan(document.data, key, value):
            expected = keys.get(keys.put(document.data, place, item), place)
            document = document.put(place, item)
            if keys.get(document.data, place) != expected:
                raise Refusal("{key} is inherited with `<<`. Use `talaria config edit`.", key=keys.dotted(key))
    return document.text


def edited_env(path: Path, changes: Mapping[str, str | None]) -> str:
    from dotenv.parser import parse_stream

    text = files.read_text(path)
    present = set()
    pieces = []
    for line in parse_stream(io.StringIO(text, newline="")):
        present.add(line.key)
        pieces.append(
            _rewritten(line.original.string, changes[line.key])
            if line.key and line.key in changes
            else line.original.string
        )
    newline = "\r\n" if "\r\n" in text else "\n"
    added = [f"{name}={_quoted(value)}{newline}" for name, value in changes.items() if value and name not in present]
    kept = "".join(pieces)
    return kept + newline * bool(added and kept[-1:] not in "\n") + "".join(added)


@contextlib.contextmanager
def one_editor(folder: Path) -> Iterator[None]:
    """So that edits made at the same moment all last."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def replace_file(path: Path, text: str) -> None:
    """Atomically, readable by its owner alone, and through a link rather than over it."""
    target = path.resolve()
    try:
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
    except OSError as error:
        raise Refusal("Cannot write {path}: {cause}.", path=str(path), cause=error.strerror or "") from None


def _rewritten(line: str, value: str | None) -> str:
    """dotenv counts the blank lines before a variable as part of it."""
    parts = re.fullmatch(
        r"""(\s*[\r\n]|)([^=]*=?[ \t]*)('(?:\\'|[^'])*'|"(?:\\.|[^"])*"|[^\r\n]*?)((?:[ \t]+#[^\r\n]*)?\s*)""",
        line,
        re.DOTALL,
    )
    assert parts
    blank, name, old, comment = parts.groups()
    return blank if value is None else blank + name + _quoted(value, old[:1]) + comment


def _quoted(value: str, quote: str = "") -> str:
    if quote not in ("'", '"') and _BARE.fullmatch(value):
        return value
    quote = "'" if quote == "'" else '"'
    return quote + value.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote
