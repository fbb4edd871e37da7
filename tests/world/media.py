"""Real images and documents, for people to send. Talaria parses them, so made-up bytes will not do."""

import io
import zlib
from pathlib import Path

import pypdfium2
from PIL import Image

from tests.world.platform import File

DOCUMENTS = Path(__file__).parents[1] / "samples" / "documents"


def encoded(image, image_format, **options):
    image.save(output := io.BytesIO(), image_format, **options)
    return output.getvalue()


def picture(name, image_format="PNG"):
    """Return a small image whose colour depends on the name."""
    return encoded(Image.new("RGB", (16, 16), zlib.crc32(name.encode()) & 0xFFFFFF), image_format)


def photo(name):
    return File(f"{name}.jpg", picture(name, "JPEG"), "image/jpeg")


def document(name):
    return (DOCUMENTS / name).read_bytes()


def pdf_with_scans(count):
    """Return the sample contract, followed by `count` pages that are only pictures."""
    pdf = pypdfium2.PdfDocument(document("contract.pdf"))
    scan = pypdfium2.PdfDocument(encoded(pdf[0].render(scale=0.5).to_pil(), "PDF"))
    pdf.import_pages(scan, [0] * count)
    pdf.save(output := io.BytesIO())
    return output.getvalue()
