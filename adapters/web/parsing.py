"""Reads what a browser sends: a message with its files, or a button press."""

from dataclasses import dataclass
from typing import Annotated

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError
from pydantic import BaseModel, Field

from core.base.errors import UserError
from core.base.text import replace_lone_surrogates
from core.base.validation import parse_arguments
from core.platforms.types import MAX_ACTION_BYTES

MAX_FILES = 10
MAX_FILE_BYTES = 20 * 2**20  # of all the files of one message
MAX_MESSAGE_BYTES = 2**20  # of its JSON; the core has a lower limit on the text
MAX_NAME_LENGTH = 200
THREAD_PATTERN = r"^[0-9a-z]{0,32}$"


class _Event(BaseModel):
    key: Annotated[str, Field(pattern=r"^[0-9a-z-]{1,64}$")]  # chosen by the browser, and the same on each retry
    thread: Annotated[str, Field(pattern=THREAD_PATTERN)]


class Said(_Event):
    text: str


class Pressed(_Event):
    action: Annotated[str, Field(min_length=1, max_length=MAX_ACTION_BYTES)]
    ref: Annotated[str, Field(max_length=64)] = ""  # of the message that has the button


@dataclass(frozen=True)
class Upload:
    """A file that a person sent."""

    name: str
    media_type: str
    content: bytes


async def read_message(request: web.Request) -> tuple[Said, list[Upload]]:
    """Read a multipart form: the message as JSON, and then each file."""
    try:
        said, uploads = await _read_form(request)
    except (ValueError, RuntimeError, AssertionError, KeyError, HttpProcessingError):  # aiohttp raises each of these
        raise UserError("The message is not a well-formed multipart form.") from None
    if not (said.text.strip() or uploads):
        raise UserError("The message is empty.")
    return said, uploads


async def _read_form(request: web.Request) -> tuple[Said, list[Upload]]:
    form = await request.multipart()
    if not isinstance(part := await form.next(), BodyPartReader):
        raise ValueError("the form has no message")
    if (data := await _read_part(part, MAX_MESSAGE_BYTES)) is None:
        raise UserError("The message is too long. Send the text as a file.")
    said, uploads, room = parse_arguments(Said, data), list[Upload](), MAX_FILE_BYTES
    while (part := await form.next()) is not None:
        if not isinstance(part, BodyPartReader):
            raise ValueError("the form is nested")
        if len(uploads) == MAX_FILES or (content := await _read_part(part, room)) is None:
            raise UserError(
                "A message can have {count} files, of {size} MB in all.", count=MAX_FILES, size=MAX_FILE_BYTES // 2**20
            )
        room -= len(content)
        labels = (part.filename or "file", part.headers.get("Content-Type", ""))
        name, media_type = (replace_lone_surrogates(label)[-MAX_NAME_LENGTH:] for label in labels)
        uploads.append(Upload(name, media_type, content))
    return said, uploads


async def _read_part(part: BodyPartReader, limit: int) -> bytes | None:
    """Return a part's content, or None as soon as it is over `limit` bytes."""
    content = bytearray()
    while not part.at_eof():
        content += await part.read_chunk(2**16)
        if len(content) > limit:
            return None
    return bytes(content)
