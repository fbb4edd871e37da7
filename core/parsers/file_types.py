"""Tells what a file is from its first bytes, because names and platforms' labels are often wrong."""

from pathlib import Path, PurePosixPath

NOTEBOOK = ".ipynb"
DOCUMENT_EXTENSIONS = (
    *(".pdf", ".rtf", ".epub", NOTEBOOK, ".odt", ".ods", ".odp"),
    *(".doc", ".docx", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ppt", ".pptx"),
)
# PDF, RTF, and the containers of new and old office formats. The parser finds out what a container holds.
_DOCUMENT_SIGNATURES = (b"%PDF-", b"{\\rtf", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def extension_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_document(name: str, start: bytes) -> bool:
    """Whether a file with this name and these first bytes must be converted before it can be read."""
    if extension_of(name) == NOTEBOOK:
        return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    # A PDF may have up to a kilobyte of anything before its header.
    return start.startswith(_DOCUMENT_SIGNATURES) or (extension_of(name) == ".pdf" and b"%PDF-" in start[:1024])


def media_type_of(file: bytes | Path) -> str:
    """Return the media type of a binary file, from its first bytes, or "" if it is not known."""
    import filetype  # type: ignore[import-untyped]

    return filetype.guess_mime(file) or ""
