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
# The records of an .xls file that hide a row, a column or a sheet, each with the offset and the mask of those bits.
HIDING_BITS = {0x0208: (12, 0x20), 0x007D: (8, 0x01), 0x0085: (4, 0x03)}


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
            offset, mask = HIDING_BITS.get(kind, (length, 0))
            if offset < min(length, len(records) - start - 4):
                records[start + 4 + offset] &= ~mask
            start += 4 + length
        container.write_stream(name, bytes(records))
    return copy.getvalue()


def unhide_zipped(workbook: bytes) -> bytes:
    """Return an Office Open XML or OpenDocument workbook with nothing hidden."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, HIDING_ATTRIBUTE.sub(rb"\1", content) if name.endswith(".xml") else content)
    return copy.getvalue()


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
