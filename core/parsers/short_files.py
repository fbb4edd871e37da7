"""Reads a short file for a prompt, which spares the model a call to read it."""

import asyncio
import json
from pathlib import Path

from core.base.errors import UserError
from core.base.text import replace_lone_surrogates
from core.parsers.encodings import decode
from core.parsers.file_types import extension_of, is_document, media_type_of
from core.parsers.parsers import Parsers
from core.services import Services

MAX_FILE_BYTES = 500_000  # a larger one is unlikely to be short, and parsing it would delay the turn


async def read_short_text(services: Services, person: str, file: Path, max_characters: int) -> str:
    """Return the whole of a text file or a document, masked. Return "" for a longer file, or any other kind."""
    if file.stat().st_size > MAX_FILE_BYTES:
        return ""
    data = await asyncio.to_thread(file.read_bytes)
    if is_document(file.name, data):
        text = await _document_text(services, person, file.name, data)
    elif len(data) > 4 * max_characters or b"\0" in data or media_type_of(data):
        return ""
    else:
        text = await asyncio.to_thread(decode, data)
    return services.secrets.mask(text) if len(text) <= max_characters else ""


async def _document_text(services: Services, person: str, name: str, data: bytes) -> str:
    try:
        parts = json.loads(await services.get(Parsers).run(person, "document_text", data, extension_of(name)))
    except UserError:  # `read_file` gives the reason, if the model wants the file
        return ""
    if any("scan" in part for part in parts):
        return ""
    return replace_lone_surrogates("\n".join(part["text"] for part in parts))
