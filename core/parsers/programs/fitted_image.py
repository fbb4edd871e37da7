"""Prints a line with an image's number of pages, then the image in a format and size that every provider takes.

An argument chooses a page of a TIFF or a PDF.
"""

import io
import sys

from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

MAX_SIDE = 2000  # Anthropic's limit in a request with over 20 images
MAX_BYTES = 700_000  # under 1 MB once encoded, which is a common limit of proxies
KEPT_FORMATS = ("JPEG", "PNG")  # xAI refuses GIF, and llama.cpp WebP
OTHER_FORMATS = ("WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF")


def fit_page(data: bytes, number: int) -> tuple[int, bytes]:
    """Return the number of pages, and one of them. Of an animation, only the first frame is kept."""
    import pi_heif  # type: ignore[import-untyped]

    pi_heif.register_heif_opener()
    try:
        image = Image.open(io.BytesIO(data), formats=KEPT_FORMATS + OTHER_FORMATS)
    except UnidentifiedImageError:
        sys.exit("it is damaged, or is not a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF image")
    pages = image.n_frames if isinstance(image, TiffImagePlugin.TiffImageFile) else 1
    if not 1 <= number <= pages:
        sys.exit(f"it has no page {number}; the last is {pages}")
    if number > 1:
        image.seek(number - 1)
    return pages, fit(image, data)


def fit(image: Image.Image, data: bytes) -> bytes:
    """Return the data unchanged if it can be sent as it is."""
    is_small = len(data) <= MAX_BYTES and max(image.size) <= MAX_SIDE
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if image.format in KEPT_FORMATS and image.mode != "CMYK" and is_small and is_upright:
        image.load()  # fails if the file is damaged
        return data
    image.draft(None, (MAX_SIDE, MAX_SIDE))  # a large JPEG is then decoded at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    return encode(image, try_lossless=image.format not in ("JPEG", "MPO", "HEIF", "AVIF"))


def render_page(pdf: bytes, number: int) -> tuple[int, bytes]:
    import pypdfium2  # type: ignore[import-untyped]

    document = pypdfium2.PdfDocument(pdf)
    page = document[number - 1]
    return len(document), encode(page.render(scale=MAX_SIDE / max(page.get_size())).to_pil(), try_lossless=False)


def encode(image: Image.Image, *, try_lossless: bool) -> bytes:
    if image.mode.startswith("I;16"):  # converting would clip the values, where they must be scaled
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    if try_lossless and len(data := save(image, "PNG", compress_level=3)) <= MAX_BYTES:
        return data
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while len(data := save(image, "JPEG", quality=80)) > MAX_BYTES:
        image.thumbnail((max(image.size) * 4 // 5,) * 2)
    return data


def save(image: Image.Image, image_format: str, **options: int) -> bytes:
    image.info.clear()  # metadata can be larger than the limit on its own
    image.save(output := io.BytesIO(), image_format, **options)
    return output.getvalue()


if __name__ == "__main__":
    content = sys.stdin.buffer.read()
    is_pdf = sys.argv[1:] and b"%PDF" in content[:1028]  # as far as PDFium looks
    count, fitted = (render_page if is_pdf else fit_page)(content, int(sys.argv[1]) if sys.argv[1:] else 1)
    sys.stdout.buffer.write(b"%d\n%s" % (count, fitted))
