"""Changes `config.yaml` and `.env`, and leaves the rest of each as its owner wrote it."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from core.refusal import Refusal
from gateway.config import files, keys, origins
from gateway.config.keys import Key

_BARE = re.compile(r"[\w@%+=:,./~-]*")


def edited_config(path: Path, changes: Mapping[Key, object]) -> str:
    from gateway.config.yaml_document import Document  # ruamel.yaml is slow to import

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
