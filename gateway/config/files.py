"""Reads `config.yaml` and `.env` into plain data. Errors name the file and the line."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from core.base.errors import ConfigError
from gateway.config.syntax_errors import line_error
from gateway.config.yaml_parser import parse_yaml

MAX_FILE_BYTES = 2**20

VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)\}")


def read_text(path: Path) -> str:
    """Read a UTF-8 file, keeping its line endings. A missing file counts as empty."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError("{path} is over the limit of 1 MB.", path=str(path))
        return path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise line_error(path, line, "not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise ConfigError("Cannot read {path}: {cause}.", path=str(path), cause=error.strerror or "") from error


def parse_env(text: str, path: Path) -> dict[str, str]:
    """Parse the text of `.env`. Variables with empty values are left out."""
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
    """Read a YAML file without expanding `${NAME}`, so that an edit cannot write a secret into the file."""
    return parse_yaml(read_text(path), path)


def expand_variables(value: Any, env: Mapping[str, str]) -> Any:
    """Replace each `${NAME}` with that variable's value. A variable that is not set stays as written."""
    match value:
        case str():
            return VARIABLE_REFERENCE.sub(lambda match: env.get(match[1], match[0]), value)
        case dict():
            return {key: expand_variables(item, env) for key, item in value.items()}
        case list():
            return [expand_variables(item, env) for item in value]
        case _:
            return value
