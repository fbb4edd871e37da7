"""Reads the text files that people write for the agent."""

import contextlib
import os
from pathlib import Path

from core.base.errors import UserError
from core.base.files import report_read_errors

MAX_BYTES = 2**20


def decode(data: bytes, name: str) -> str:
    """Decode UTF-8 text and normalise its line endings. Raises `UserError` for binary data or another encoding."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError("{name} is not UTF-8 text. Save it as UTF-8.", name=name)
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def read(path: Path) -> str:
    """Read a text file, or return "" if it is missing. Use it only for files that no sandboxed command can replace."""
    with report_read_errors(path), contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise UserError("{name} is over the limit of 1 MB.", name=str(path))
        return decode(file.read(), str(path))
    return ""
