"""How long the agent waits for a document or a photo, with the start of the confined parser included."""

import io
import random
import statistics
import tempfile
from pathlib import Path

import uvloop
from PIL import Image

from core.parsers.images import fit_image
from tests.benchmarks.terminal import milliseconds
from tests.world.media import document, encoded
from tests.world.shortcuts import put
from tests.world.tool_rig import ToolRig

ROUNDS = 7
PAGES = 100
LINES = 50
WORDS = ("mill", "delivers", "flour", "every", "Tuesday", "party", "notice", "written", "contract", "invoice")


def long_pdf():
    """Return a PDF whose pages are full of text, 600 words each."""
    choose = random.Random(1).choices
    kids = " ".join(f"{4 + 2 * page} 0 R" for page in range(PAGES))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {PAGES}/Kids[{kids}]/MediaBox[0 0 595 842]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for _ in range(PAGES):
        lines = "".join(f"({' '.join(choose(WORDS, k=12))}) Tj T*\n" for _ in range(LINES))
        text = f"BT /F1 10 Tf 14 TL 50 780 Td\n{lines}ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F1 3 0 R>>>>/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(text)}>>stream\n{text}\nendstream")
    pdf, table = io.StringIO(), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    pdf.write("%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        table += f"{pdf.tell():010} 00000 n \n"
        pdf.write(f"{number} 0 obj\n{body}\nendobj\n")
    pdf.write(f"{table}trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{pdf.tell()}\n%%EOF")
    return pdf.getvalue().encode()


async def main():
    photo = encoded(Image.effect_noise((1000, 750), 40).resize((4000, 3000)).convert("RGB"), "JPEG", quality=95)
    with tempfile.TemporaryDirectory() as folder:
        async with ToolRig(Path(folder), {"file_read_max_chars": 1_000_000}) as rig:
            agent = await rig.agent()
            put(rig.workspace / "long.pdf", long_pdf())
            put(rig.workspace / "short.docx", document("contract.docx"))
            text = await agent.call("read_file", path="long.pdf", limit=100_000)
            assert sum(map(text.count, WORDS)) == PAGES * LINES * 12, "words were lost"
            for name, case in {
                f"a PDF of {PAGES} full pages": lambda: agent.call("read_file", path="long.pdf", limit=100_000),
                "a Word file of one page": lambda: agent.call("read_file", path="short.docx"),
                "a photo of 12 megapixels": lambda: fit_image(rig.services, "ana", photo, Path(folder, "fitted")),
            }.items():
                times = [await milliseconds(case()) for _ in range(ROUNDS)]
                print(f"{name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    uvloop.run(main())
