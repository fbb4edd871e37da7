"""The `vision_analyze` tool, which asks the vision model about an image, for main models that cannot read images."""

import asyncio
import mimetypes

from core.approvals.web import fetch_risk
from core.base.errors import UserError
from core.guard.risks import Risk
from core.models.factory import ModelFactory
from core.models.messages import IMAGE_TYPES, Image, User
from core.models.model import ModelRequest
from core.tools import scratch
from core.tools.terminal import granted_files, read_risk
from core.tools.tool import Effect, ToolContext, tool

MAX_IMAGE_BYTES = 20_000_000


def _is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


async def _risk(ctx: ToolContext, image_url: str) -> Risk | None:
    return await fetch_risk(ctx.execution, [image_url]) if _is_url(image_url) else await read_risk(ctx, image_url)


@tool(toolset="vision", effect=Effect.READ_ONLY, risk=_risk, deferred=True)
async def vision_analyze(ctx: ToolContext, image_url: str, question: str = "Describe it in detail.") -> str:
    """Answer a question about an image, given its URL or its path."""
    execution = ctx.execution
    if _is_url(image_url):
        from core.tools.web.fetching import fetch  # loads aiohttp

        page = await fetch(execution.profile, image_url, MAX_IMAGE_BYTES)
        media_type, content = page.media_type, page.content
    else:
        media_type = "image/webp" if image_url.lower().endswith(".webp") else mimetypes.guess_type(image_url)[0] or ""
        content = await (await granted_files(ctx)).read(image_url, MAX_IMAGE_BYTES)
    if media_type not in IMAGE_TYPES:
        raise UserError("{name} is not a JPEG, PNG, GIF or WebP image.", name=image_url)
    file = await asyncio.to_thread(scratch.new_file, execution.profile, "image")
    try:
        await asyncio.to_thread(file.write_bytes, content)
        request = ModelRequest(
            execution.payer, "Answer from the image.", [User(question, (Image(str(file), media_type),))]
        )
        return (await execution.services.get(ModelFactory).auxiliary(execution.profile, "vision").answer(request)).text
    finally:
        file.unlink(missing_ok=True)
