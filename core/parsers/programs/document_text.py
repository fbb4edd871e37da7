"""Converts a document to Markdown, and prints it as a JSON list of parts. The argument is the file's extension.

A part has `text`. If it stands for a scanned page, it also has that page's number as `scan`.
"""

import io
import json
import re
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


def convert(data: bytes, extension: str) -> list[Part]:
    if extension == ".ipynb":
        return [{"text": text} for text in notebook_parts(json.loads(data))]
    import anydoc

    if (kind := anydoc.format_from_bytes(data)) == "pdf":
        return list(pdf_parts(data))
    if kind not in ("xlsx", "ods"):
        return [{"text": anydoc.to_markdown_bytes(data)}]
    if data.startswith(b"PK"):
        return [{"text": anydoc.to_markdown_bytes(with_hidden_cells_shown(data))}]
    return [{"text": anydoc.to_markdown_bytes(data)}, {"text": "[An .xls file's hidden rows are left out.]"}]


def with_hidden_cells_shown(workbook: bytes) -> bytes:
    """Return a zipped workbook with nothing hidden. anydoc skips filtered rows, which would make a total wrong."""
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
