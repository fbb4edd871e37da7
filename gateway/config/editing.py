"""Computes the edited text of `config.yaml` and `.env`, leaving the rest of each file as it was."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from core.base.errors import UserError
from gateway.config import files, key_locations, keys
from gateway.config.keys import KeyPath

_UNQUOTED_VALUE = re.compile(r"[\w@%+=:,./~-]*")


def render_config_edit(path: Path, changes: Mapping[KeyPath, object]) -> str:
    """Return the text of `config.yaml` with these settings changed. None removes a setting."""
    from gateway.config.yaml_document import YamlDocument  # loads ruamel.yaml

    document = YamlDocument(files.read_text(path), path)
    for key, value in changes.items():
        for written_key, written_value in key_locations.plan_edits(document.data, key, value):
            expected = keys.get(keys.put(document.data, written_key, written_value), written_key)
            document = document.put(written_key, written_value)
            if keys.get(document.data, written_key) != expected:
                raise UserError("{key} is inherited with `<<`. Use `talaria config edit`.", key=keys.to_dotted(key))
    return document.text


def render_env_edit(path: Path, changes: Mapping[str, str | None]) -> str:
    """Return the text of `.env` with these variables changed. None removes a variable."""
    text = files.read_text(path)
    present = set()
    lines = []
    for line in parse_stream(io.StringIO(text, newline="")):
        present.add(line.key)
        if line.key and line.key in changes:
            lines.append(_rewrite_line(line.original.string, changes[line.key]))
        else:
            lines.append(line.original.string)
    newline = "\r\n" if "\r\n" in text else "\n"
    added = [f"{name}={_quote(value)}{newline}" for name, value in changes.items() if value and name not in present]
    kept = "".join(lines)
    if added and kept and not kept.endswith("\n"):
        kept += newline
    return kept + "".join(added)


def _rewrite_line(line: str, value: str | None) -> str:
    """Replace the value in a variable's line, or remove the line. Keeps its quotes and comment.

    dotenv includes the blank lines before a variable in its line, and those are kept too.
    """
    parts = re.fullmatch(
        r"""(\s*[\r\n]|)([^=]*=?[ \t]*)('(?:\\'|[^'])*'|"(?:\\.|[^"])*"|[^\r\n]*?)((?:[ \t]+#[^\r\n]*)?\s*)""",
        line,
        re.DOTALL,
    )
    assert parts
    blank, name, old, comment = parts.groups()
    return blank if value is None else blank + name + _quote(value, old[:1]) + comment


def _quote(value: str, quote: str = "") -> str:
    """Quote a value if it needs quotes or had them. `quote` is the first character of the old value."""
    if quote not in ("'", '"') and _UNQUOTED_VALUE.fullmatch(value):
        return value
    quote = "'" if quote == "'" else '"'
    return quote + value.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote
