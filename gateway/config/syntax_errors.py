"""Errors that point at a line of `config.yaml` or `.env`."""

from pathlib import Path

from core.refusal import BadConfig

ODD_SPACE = "a no-break or full-width space; type an ordinary one"


def fault(path: Path, line: int, cause: str) -> BadConfig:
    return BadConfig("{path}, line {line}: {cause}.", path=str(path), line=line, cause=cause)
