"""Changes `config.yaml` and `.env`, and leaves the rest of each as its owner wrote it."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from core.base.errors import UserError
from gateway.config import files, key_locations, keys
from gateway.config.keys import KeyPath

_UNQUOTED_VALUE = re.compile(r"[\w@%+=:,./~-]*")


def render_config_edit(path: Path, changes: Mapping[KeyPath, object]) -> str:
    from gateway.config.yaml_document import YamlDocument  # ruamel.yaml is slow to import

    document = YamlDocument(files.read_text(path), path)
    for key, value in changes.items():
        for place, item in key_locations.plan_edits(document.data, key, value):
            expected = keys.get(keys.put(document.data, place, item), place)
            document = document.put(place, item)
            if keys.get(document.data, place) != expected:
                raise UserError("{key} is inherited with `<<`. Use `talaria config edit`.", key=keys.to_dotted(key))
    return document.text


def render_env_edit(path: Path, changes: Mapping[str, str | None]) -> str:
    from dotenv.parser import parse_stream

    text = files.read_text(path)
    present = set()
    pieces = []
    for line in parse_stream(io.StringIO(text, newline="")):
        present.add(line.key)
        pieces.append(
            _rewrite_line(line.original.string, changes[line.key])
            if line.key and line.key in changes
            else line.original.string
        )
    newline = "\r\n" if "\r\n" in text else "\n"
    added = [f"{name}={_quote(value)}{newline}" for name, value in changes.items() if value and name not in present]
    kept = "".join(pieces)
    return kept + newline * bool(added and kept[-1:] not in "\n") + "".join(added)


def _rewrite_line(line: str, value: str | None) -> str:
    """dotenv counts the blank lines before a variable as part of it."""
    parts = re.fullmatch(
        r"""(\s*[\r\n]|)([^=]*=?[ \t]*)('(?:\\'|[^'])*'|"(?:\\.|[^"])*"|[^\r\n]*?)((?:[ \t]+#[^\r\n]*)?\s*)""",
        line,
        re.DOTALL,
    )
    assert parts
    blank, name, old, comment = parts.groups()
    return blank if value is None else blank + name + _quote(value, old[:1]) + comment


def _quote(value: str, quote: str = "") -> str:
    if quote not in ("'", '"') and _UNQUOTED_VALUE.fullmatch(value):
        return value
    quote = "'" if quote == "'" else '"'
    return quote + value.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote
