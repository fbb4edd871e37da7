"""Images in tool calls: those that a tool returns, and those that it shows to the vision model."""

import asyncio
from dataclasses import replace
from pathlib import Path

from core.base.errors import UserError
from core.models.factory import ModelFactory
from core.models.image_refusals import REFUSAL_PANEL
from core.models.messages import User
from core.models.model import Delta, ModelRequest, Panel
from core.parsers.images import FittedImage, fit_image
from core.tools import scratch
from core.tools.tool import Output, ToolContext


async def fit_output_images(ctx: ToolContext, output: Output) -> Output:
    """Convert and scale a result's images for the model. A note replaces one that cannot be read."""
    images, texts = [], [output.text]
    for image in output.images:
        try:
            fitted = await _fit(ctx, await asyncio.to_thread(Path(image.path).read_bytes))
            images.append(fitted.image)
            if fitted.note:
                texts.append(f"[{fitted.note}]")
        except (UserError, FileNotFoundError) as error:
            texts.append(f"[An image was left out: {error}]")
        # Erasing a session deletes only the images that its transcript names, so no other copy may stay.
        if Path(image.path).is_relative_to(scratch.cache_folder(ctx.execution.profile, "tools")):
            Path(image.path).unlink(missing_ok=True)
    return replace(output, text="\n".join(texts), images=tuple(images))


async def ask_vision_model(
    ctx: ToolContext, data: bytes, question: str, *, page: int | None = None, notes_pages: bool = False
) -> str:
    """Return the vision model's answer about an image, or about a page of a TIFF or a PDF.

    With `notes_pages`, the answer says if there are other pages.
    """
    execution, refusals = ctx.execution, []

    def note_refusal(delta: Delta) -> None:
        if isinstance(delta, Panel) and delta.name == REFUSAL_PANEL:
            refusals.append(delta.post.text)

    model = execution.services.get(ModelFactory).auxiliary(execution.profile, "vision")
    fitted = await _fit(ctx, data, page)
    try:
        request = ModelRequest(execution.payer, "Answer from the image.", [User(question, (fitted.image,))])
        answer = await model.answer(request, note_refusal)
    finally:
        Path(fitted.image.path).unlink(missing_ok=True)
    if refusals:  # the answer was made without the image
        raise UserError("{cause} An admin can set auxiliary.vision to a model that takes images.", cause=refusals[0])
    return f"{answer.text}\n[{fitted.note}]" if notes_pages and fitted.note else answer.text


async def _fit(ctx: ToolContext, data: bytes, page: int | None = None) -> FittedImage:
    execution = ctx.execution
    file = await asyncio.to_thread(scratch.new_file, execution.profile, "image")
    return await fit_image(execution.services, execution.caller.id, data, file, page=page)
