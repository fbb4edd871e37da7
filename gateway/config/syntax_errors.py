"""Errors that point at a line of `config.yaml` or `.env`."""

from pathlib import Path

from core.base.errors import ConfigError

UNICODE_SPACE_HINT = "a no-break or full-width space; type an ordinary one"


def line_error(path: Path, line: int, cause: str) -> ConfigError:
    return ConfigError("{path}, line {line}: {cause}.", path=str(path), line=line, cause=cause)
