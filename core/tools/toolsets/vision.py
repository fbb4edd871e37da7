"""Looking at an image through the vision model, so that a main model without eyes can too."""

import asyncio
import mimetypes

from core.models.messages import IMAGE_TYPES, Image, User
from core.models.model import Request
from core.models.models import Models
from core.refusal import Refusal
from core.terminals.terminal import open_terminal
from core.tools import scratch
from core.tools.tool import Effect, ToolContext, tool

LARGEST = 20_000_000


@tool(toolset="vision", effect=Effect.READ_ONLY, rare=True)
async def vision_analyze(ctx: ToolContext, image_url: str, question: str = "Describe it in detail.") -> str:
    """Answer a question about an image, given its URL or its path."""
    turn = ctx.turn
    if image_url.lower().startswith(("http://", "https://")):
        from core.tools.web.fetching import fetch

        page = await fetch(turn.profile, image_url, LARGEST)
        kind, content = page.media_type, page.content
    else:
        kind = "image/webp" if image_url.lower().endswith(".webp") else mimetypes.guess_type(image_url)[0] or ""
        content = await (await open_terminal(turn)).files.read(image_url, LARGEST)
    if kind not in IMAGE_TYPES:
        raise Refusal("{name} is not a JPEG, PNG, GIF or WebP image.", name=image_url)
    file = await asyncio.to_thread(scratch.new_file, turn.profile, "image")
    try:
        await asyncio.to_thread(file.write_bytes, content)
        request = Request(turn.payer, "Answer from the image.", [User(question, (Image(str(file), kind),))])
        return (await turn.services.get(Models).auxiliary(turn.profile, "vision").answer(request)).text
    finally:
        file.unlink(missing_ok=True)
