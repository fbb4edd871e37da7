"""Changes `config.yaml` and leaves the rest of it as its owner wrote it."""

import io
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gateway.config import files


def edit_config(path: Path, changes: Mapping[str | tuple[str, ...], object], *, check: Callable[[str], object]) -> None:
    """Nothing is written unless `check` accepts the new text."""
    text = files.read_text(path)
    files.parse_yaml(text, path)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(text) or {}
    for key, value in changes.items():
        _set(document, key.split(".") if isinstance(key, str) else list(key), value)
    yaml.dump(document, edited := io.StringIO())
    check(edited.getvalue())
    replace_file(path, edited.getvalue())


def replace_file(path: Path, text: str) -> None:
    """Atomically, readable by its owner alone, and through a link rather than over it."""
    target = path.resolve()
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(target)


def _set(place: Any, key: list[str], value: object) -> None:
    for part in key[:-1]:
        if not isinstance(place.get(part), dict):
            place[part] = {}
        place = place[part]
    if value is None:
        place.pop(key[-1], None)
    else:
        place[key[-1]] = value
