"""Reads `config.yaml` and `.env` into plain data. A fault is reported with the file's name and line."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from core.base.errors import ConfigError
from gateway.config.syntax_errors import line_error
from gateway.config.yaml_parser import parse_yaml

MAX_FILE_BYTES = 2**20

VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)\}")


def read_text(path: Path) -> str:
    """A missing file is an empty one. Line endings are left as they are."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError("{path} is over the limit of 1 MB.", path=str(path))
        return path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise line_error(
            path, error.object.count(b"\n", 0, error.start) + 1, "not UTF-8; save the file as UTF-8"
        ) from None
    except OSError as error:
        raise ConfigError("Cannot read {path}: {cause}.", path=str(path), cause=error.strerror or "") from None


def parse_env(text: str, path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    variables = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and line.value is None):
            blank_lines = line.original.string.count("\n") - line.original.string.lstrip().count("\n")
            raise line_error(path, line.original.line + blank_lines, "expected NAME=value")
        if line.key and line.value:
            variables[line.key] = line.value
    return variables


def read_env(path: Path) -> dict[str, str]:
    return parse_env(read_text(path), path)


def read_yaml(path: Path) -> dict[str, Any]:
    """With `${VARIABLES}` unexpanded, so that a value can be moved without writing a secret into the file."""
    return parse_yaml(read_text(path), path)


def expand_variables(value: Any, env: Mapping[str, str]) -> Any:
    """Fill in each `${NAME}`. One that is not set stays as written."""
    match value:
        case str():
            return VARIABLE_REFERENCE.sub(lambda found: env.get(found[1], found[0]), value)
        case dict():
            return {key: expand_variables(item, env) for key, item in value.items()}
        case list():
            return [expand_variables(item, env) for item in value]
        case _:
            return value
