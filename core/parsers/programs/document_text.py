"""Converts a document to Markdown, and prints it as a JSON list of parts. The argument is the file's extension.

A part has `text`. If it stands for a scanned page, it also has that page's number as `scan`.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

Part = dict[str, str | int]


def convert(data: bytes, extension: str) -> list[Part]:
    if extension == ".ipynb":
        return [{"text": text} for text in notebook_parts(json.loads(data))]
    import anydoc

    if (kind := anydoc.format_from_bytes(data)) == "pdf":
        return list(pdf_parts(data))
    parts: list[Part] = [{"text": anydoc.to_markdown_bytes(data)}]
    if kind in ("xlsx", "ods"):  # anydoc skips hidden cells, and does not say whether there were any
        parts.append({"text": "[What the spreadsheet hides, such as filtered rows, may be left out.]"})
    return parts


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
