"""Limits the images in one request. Every image in a conversation is sent again with each call."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from core.models.messages import Assistant, Image, Message

MAX_IMAGES = 50
MAX_TOTAL_BYTES = 20 * 2**20  # 28 MB once encoded; providers refuse a request of over 32 MB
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
                if count < MAX_IMAGES and total + (size := _size_of(image)) <= MAX_TOTAL_BYTES:
                    count, total = count + 1, total + size
                    kept.append(image)
            if left_out := len(message.images) - len(kept):
                note = _LEFT_OUT.format(count=left_out)
                message = replace(message, text=f"{message.text}\n{note}", images=tuple(kept))
        limited.append(message)
    return limited[::-1]


def _size_of(image: Image) -> int:
    try:
        return Path(image.path).stat().st_size
    except OSError:
        return 0  # the wire format says that it is no longer stored
