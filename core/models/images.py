"""Limits and encodes the images of one request. Every image in a conversation is sent again with each call."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from core.models.messages import Assistant, Image, Message

MAX_IMAGES = 50
MAX_TOTAL_BYTES = 20 * 2**20  # 28 MB once encoded; providers refuse a request of over 32 MB
_CHUNK_BYTES = 3 * 2**16  # a multiple of three, so that base64 needs no padding between chunks
_MARK = os.urandom(16).hex()  # random and never sent, so that no text in a request can hold it
_LEFT_OUT = (
    "[{count} of this message's images are not shown, because one request can hold only so many."
    " If you need them, say so, and ask for fewer or smaller ones.]"
)


def has_images(messages: Sequence[Message]) -> bool:
    return any(not isinstance(message, Assistant) and message.images for message in messages)


def limit_images(messages: Sequence[Message]) -> list[Message]:
    """Keep the images that fit the limits, those of the newest messages first. A note replaces the others."""
    count, total = 0, 0
    limited = []
    for message in reversed(messages):
        if not isinstance(message, Assistant) and message.images:
            kept = []
            for image in message.images:
                if count < MAX_IMAGES and total + (size := size_of(image)) <= MAX_TOTAL_BYTES:
                    count, total = count + 1, total + size
                    kept.append(image)
            if left_out := len(message.images) - len(kept):
                note = _LEFT_OUT.format(count=left_out)
                message = replace(message, text=f"{message.text}\n{note}", images=tuple(kept))
        limited.append(message)
    return limited[::-1]


def stand_in_for(image: Image) -> str:
    """Return a short text that `insert_images` replaces with the image's data."""
    return f"{_MARK}{os.fsencode(image.path).hex()}{_MARK}"


def insert_images(request: bytes) -> bytes:
    """Replace each stand-in in an encoded request with its image, in base64.

    Passing the data through the JSON encoder would copy it several times, and hold up every other thread meanwhile.
    """
    output = io.BytesIO()
    for index, piece in enumerate(request.split(_MARK.encode())):
        if index % 2 == 0:
            output.write(piece)
            continue
        with Path(os.fsdecode(bytes.fromhex(piece.decode()))).open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                output.write(base64.b64encode(chunk))
    return output.getvalue()


def size_of(image: Image) -> int:
    try:
        return Path(image.path).stat().st_size
    except OSError:
        return 0  # the wire format says that it is no longer stored
