"""Text files that people write for the agent."""

import contextlib
import os
from pathlib import Path

from core.base.errors import UserError
from core.base.files import report_read_errors

MAX_BYTES = 2**20


def decode(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError("{name} is not UTF-8 text. Save it as UTF-8.", name=name)
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def read(path: Path) -> str:
    """Only for files that no confined command can replace. A missing one is empty."""
    with report_read_errors(path), contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise UserError("{name} is over the limit of 1 MB.", name=str(path))
        return decode(file.read(), str(path))
    return ""


def truncate_middle(text: str, limit: int) -> str:
    """The first 70% and the last 20% of the limit."""
    if len(text) <= limit:
        return text
    head, tail = limit * 7 // 10, limit * 2 // 10
    return f"{text[:head]}\n[{len(text) - head - tail} characters left out]\n{text[len(text) - tail :]}"
