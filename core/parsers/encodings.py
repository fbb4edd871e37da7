"""Decodes text files, whichever encoding they were saved in. These functions block, so call them off the event loop."""

import re

UTF_8 = "utf-8"
SAMPLE_BYTES = 2**18
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


def encoding_of(data: bytes) -> str:
    """Return the encoding in which to read this text and to write changes to it."""
    import chardet

    found = chardet.detect(_sample_of(data), encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=SAMPLE_BYTES)
    return UTF_8 if found["encoding"] in (None, "ascii") else found["encoding"].lower()


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), errors="replace")


def _sample_of(data: bytes) -> bytes:
    """Return the part that starts shortly before the first byte outside ASCII.

    chardet judges mostly by the start of its input, and no other thread can run while it works.
    """
    for offset in range(0, len(data), SAMPLE_BYTES):
        if not (block := data[offset : offset + SAMPLE_BYTES]).isascii() and (first := _NOT_ASCII.search(block)):
            start = (offset + first.start()) // 1024 * 1024  # an even offset keeps UTF-16 and UTF-32 aligned
            return data[start : start + SAMPLE_BYTES + 1]
    return data[: SAMPLE_BYTES + 1]
