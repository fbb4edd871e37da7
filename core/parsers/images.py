"""Prepares an image for a model."""

import asyncio
from pathlib import Path

from core.models.messages import Image
from core.parsers.file_types import media_type_of
from core.parsers.parsers import Parsers
from core.services import Services


async def fit_image(services: Services, person: str, data: bytes, to: Path, *, page: int | None = None) -> Image:
    """Save an image, or a page of a PDF, in a format and size that every provider takes.

    Raises `UserError` with the reason if it cannot be read.
    """
    arguments = [] if page is None else [str(page)]
    fitted = await services.get(Parsers).run(person, "fitted_image", data, *arguments)
    await asyncio.to_thread(to.write_bytes, fitted)
    return Image(str(to), media_type_of(fitted))
