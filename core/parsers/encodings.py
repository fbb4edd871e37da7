"""Decodes text files, whichever encoding they were saved in. These functions block, so call them off the event loop."""

UTF_8 = "utf-8"


def encoding_of(data: bytes) -> str:
    """Return the encoding in which to read this text and to write changes to it."""
    import chardet

    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)["encoding"]
    return UTF_8 if found in (None, "ascii") else found.lower()


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), errors="replace")
