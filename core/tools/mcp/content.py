"""Turns what an MCP server returns into a tool's output. What a model cannot take is saved to a file."""

import base64
import binascii
import contextlib
import json
import mimetypes
from collections.abc import Sequence
from typing import Any

from mcp import types

from core.base.errors import UserError
from core.models.messages import IMAGE_TYPES, Image
from core.tools.tool import Output, ToolContext
from core.tools.truncation import output_path, save_output

Part = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents | str


async def from_tool_result(ctx: ToolContext, result: types.CallToolResult) -> Output:
    parts: list[Part] = list(result.content)
    texts = [part.text for part in parts if isinstance(part, types.TextContent)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return await from_parts(ctx, parts, failed=result.is_error)


async def from_parts(ctx: ToolContext, parts: Sequence[Part], *, failed: bool = False) -> Output:
    outputs = [await _convert(ctx, part, number) for number, part in enumerate(parts, 1)]
    text = "\n".join(output.text for output in outputs)
    return Output(text or "[no text]", tuple(image for output in outputs for image in output.images), failed=failed)


def describe(item: types.Resource | types.ResourceTemplate | types.Prompt) -> str:
    """Return a link or an item of a list as one line of JSON."""
    return item.model_dump_json(by_alias=True, exclude_none=True, exclude={"icons", "meta"})


async def _convert(ctx: ToolContext, part: Part, number: int) -> Output:
    match part:
        case str():
            return Output(part)
        case types.TextContent():
            return Output(part.text)
        case types.ResourceLink():
            return Output(describe(part))
        case types.EmbeddedResource():
            return await _convert(ctx, part.resource, number)
        case types.TextResourceContents():
            return Output(f"[{part.uri}]\n{part.text}")
        case types.BlobResourceContents():
            return await _convert_bytes(ctx, part.uri, part.mime_type or "application/octet-stream", part.blob, number)
        case types.ImageContent() | types.AudioContent():
            return await _convert_bytes(ctx, part.type, part.mime_type, part.data, number)


async def _convert_bytes(ctx: ToolContext, label: str, media_type: str, encoded: str, number: int) -> Output:
    try:
        data = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return Output(f"[{label}, {media_type}: the server sent invalid base64]")
    media_type = media_type.partition(";")[0].strip().lower()
    if media_type.startswith("text/") or media_type.endswith("json"):
        with contextlib.suppress(UnicodeDecodeError):
            return Output(f"[{label}]\n{data.decode()}")
    path = output_path(ctx, f"-{number}{mimetypes.guess_extension(media_type) or '.bin'}")
    try:
        where = f"saved as {await save_output(ctx, path, data)}"
    except UserError as error:
        return Output(f"[{label}, {media_type}, {len(data)} bytes, could not be saved: {error}]")
    images = (Image(str(path), media_type),) if media_type in IMAGE_TYPES else ()
    return Output(f"[{label}, {media_type}, {len(data)} bytes, {where}]", images)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Whether the structured result says only what the texts do. Servers wrap a plain value as `{"result": …}`."""
    values = list(map(_parse_json, texts))
    return structured in values or any(structured == {"result": each} for each in (*texts, *values, texts, values))


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
