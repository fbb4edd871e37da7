"""The `vision_analyze` tool, which asks the vision model about an image, for main models that cannot read images."""

from core.approvals.web import fetch_risk
from core.guard.risks import Risk
from core.tools.images import ask_vision_model
from core.tools.terminal import granted_files, read_risk
from core.tools.tool import Effect, ToolContext, tool

MAX_IMAGE_BYTES = 20_000_000


def _is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


async def _risk(ctx: ToolContext, image_url: str) -> Risk | None:
    return await fetch_risk(ctx.execution, [image_url]) if _is_url(image_url) else await read_risk(ctx, image_url)


@tool(toolset="vision", effect=Effect.READ_ONLY, risk=_risk, deferred=True)
async def vision_analyze(
    ctx: ToolContext, image_url: str, question: str = "Describe it in detail.", page: int | None = None
) -> str:
    """Answer a question about an image, given its URL or its path. page: of a TIFF."""
    if _is_url(image_url):
        from core.tools.web.fetching import fetch  # loads aiohttp

        content = (await fetch(ctx.execution.profile, image_url, MAX_IMAGE_BYTES)).content
    else:
        content = await (await granted_files(ctx)).read(image_url, MAX_IMAGE_BYTES)
    return await ask_vision_model(ctx, content, question, page=page, notes_pages=True)
