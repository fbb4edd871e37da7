"""Prepares an image for a model."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from core.models.messages import Image
from core.parsers.file_types import media_type_of
from core.parsers.parsers import Parsers
from core.services import Services


@dataclass(frozen=True)
class FittedImage:
    """One page of a file, ready for a model."""

    image: Image
    page: int
    pages: int

    @property
    def note(self) -> str:
        """Tells the model of the other pages, if there are any."""
        if self.pages == 1:
            return ""
        return f"This is only page {self.page} of {self.pages}. vision_analyze reads another, given its `page`."


async def fit_image(services: Services, person: str, data: bytes, to: Path, *, page: int | None = None) -> FittedImage:
    """Save an image, or a page of a TIFF or a PDF, in a format and size that every provider takes.

    Raises `UserError` with the reason if it cannot be read.
    """
    arguments = [] if page is None else [str(page)]
    output = await services.get(Parsers).run(person, "fitted_image", data, *arguments)
    pages, _, fitted = output.partition(b"\n")
    await asyncio.to_thread(to.write_bytes, fitted)
    return FittedImage(Image(str(to), media_type_of(fitted)), page or 1, int(pages))
