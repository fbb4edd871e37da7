"""Converts a document to Markdown, and prints it as a JSON list of parts. The argument is the file's extension.

A part has `text`. If it stands for a scanned page, it also has that page's number as `scan`.
"""

import io
import json
import re
import struct
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

Part = dict[str, str | int]

# A tag's attribute that hides a row, a column or a sheet, in Office Open XML or OpenDocument.
HIDING_ATTRIBUTE = re.compile(
    rb"""(<[\w:-]*(?:row|col|column|sheet|table-properties)\b[^<>]*?) """
    rb"""(?:hidden|state|table:visibility|table:display)="\w+\""""
)
# The types of binary record that hide a row, a column or a sheet, each with those bits' offset and mask.
XLS_HIDING_BITS = {0x0208: (12, 0x20), 0x007D: (8, 0x01), 0x0085: (4, 0x03)}
XLSB_HIDING_BITS = {0: (11, 0x10), 60: (16, 0x01), 156: (0, 0x03)}
XLSB_PART = re.compile(r"xl/(workbook|worksheets/[^/]+)\.bin")


def convert(data: bytes, extension: str) -> list[Part]:
    if extension == ".ipynb":
        return [{"text": text} for text in notebook_parts(json.loads(data))]
    import anydoc

    if (kind := anydoc.format_from_bytes(data)) == "pdf":
        return list(pdf_parts(data))
    if kind not in ("xlsx", "ods"):
        return [{"text": anydoc.to_markdown_bytes(data)}]
    # anydoc skips filtered and hidden rows, which would make a total wrong.
    return [{"text": anydoc.to_markdown_bytes(unhide_zipped(data) if data.startswith(b"PK") else unhide_xls(data))}]


def unhide_xls(workbook: bytes) -> bytes:
    """Return an .xls workbook with nothing hidden. Its stream is a list of records, each with a type and a length."""
    import olefile  # type: ignore[import-untyped]

    copy = io.BytesIO(workbook)
    container = olefile.OleFileIO(copy, write_mode=True)
    for name in filter(container.exists, ("Workbook", "Book")):
        records, start = bytearray(container.openstream(name).read()), 0
        while start + 4 <= len(records):
            kind, length = struct.unpack_from("<HH", records, start)
            clear_bits(memoryview(records)[start + 4 : start + 4 + length], *XLS_HIDING_BITS.get(kind, (0, 0)))
            start += 4 + length
        container.write_stream(name, bytes(records))
    return copy.getvalue()


def unhide_zipped(workbook: bytes) -> bytes:
    """Return an Office Open XML or OpenDocument workbook with nothing hidden."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".xml"):
                content = HIDING_ATTRIBUTE.sub(rb"\1", content)
            elif XLSB_PART.fullmatch(name):
                content = unhide_xlsb_part(content)
            target.writestr(name, content)
    return copy.getvalue()


def unhide_xlsb_part(part: bytes) -> bytes:
    """Its records are like those of an .xls file, but the type and the length take as few bytes as they need."""
    records, start = bytearray(part), 0
    while start < len(records):
        kind, start = read_varint(part, start)
        length, start = read_varint(part, start)
        clear_bits(memoryview(records)[start : start + length], *XLSB_HIDING_BITS.get(kind, (0, 0)))
        start += length
    return bytes(records)


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number of up to four bytes, each with seven of its bits, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 4]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("the workbook is damaged")


def clear_bits(record: memoryview, offset: int, mask: int) -> None:
    if offset < len(record):
        record[offset] &= ~mask


def pdf_parts(data: bytes) -> Iterator[Part]:
    """Yield a heading and the text of each page. anydoc has the same engine, but gives up if one page is scanned."""
    import pdf_inspector

    for page in pdf_inspector.extract_pages_markdown_bytes(data).pages:
        yield {"text": f"[page {page.page + 1}]"}
        yield {"text": page.markdown, "scan": page.page + 1} if page.needs_ocr else {"text": page.markdown}


def notebook_parts(notebook: dict[str, Any]) -> Iterator[str]:
    for number, cell in enumerate(notebook["cells"], 1):
        yield f"[cell {number}: {cell['cell_type']}]"
        yield "".join(cell["source"])  # a notebook's text is a string or a list of lines
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            yield "[output]"
            if output["output_type"] == "error":
                yield f"{output['ename']}: {output['evalue']}"
            else:
                yield "".join(output.get("text") or data.get("text/plain", ""))
            yield from (f"[{kind} left out]" for kind in data if kind != "text/plain")


if __name__ == "__main__":
    print(json.dumps(convert(sys.stdin.buffer.read(), sys.argv[1])))
