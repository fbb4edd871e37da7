"""Tools that send files to the current chat, and messages to other chats."""

import asyncio
import posixpath
from dataclasses import replace
from pathlib import Path

from core.base.errors import UserError
from core.base.secrets import Secrets
from core.base.text import Markdown
from core.delivery.outbox import Outbox
from core.platforms.types import Address, Post
from core.sessions.admins import home_channel
from core.tools import scratch
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, ToolContext, tool


@tool(
    toolset="messaging",
    effect=Effect.UNREPEATABLE,
    also_in=("file", "terminal", "code_execution"),
    available_if=lambda execution: execution.spec.origin is not None,
)
async def send_file(ctx: ToolContext, path: str, caption: str = "") -> str:
    """Send a file or image to this chat."""
    execution = ctx.execution
    assert execution.spec.origin
    await _send(ctx, execution.spec.origin, Post(Markdown(caption), files=(await _copy_for_delivery(ctx, path),)))
    return "Queued for delivery."


@tool(toolset="messaging", effect=Effect.UNREPEATABLE, deferred=True, restricted=True)
async def send_message(ctx: ToolContext, target: str, message: str, path: str = "") -> str:
    """Send a message, with a file if path is given, to another chat. target is PLATFORM for its home channel, or
    PLATFORM:CHAT_ID[:THREAD_ID]."""
    services, address = ctx.execution.services, Address.parse(target)
    if not services.profile.settings.platform(platform := address.platform).is_active:
        enabled = [name for name, settings in services.profile.settings.platforms.items() if settings.is_active]
        raise UserError(
            "{name} is not an enabled platform. The enabled ones are: {on}.",
            name=platform,
            on=", ".join(enabled) or "none",
        )
    to = address if address.chat else home_channel(services, platform)
    if not to:
        raise UserError("{name} has no home channel, so give a chat's id.", name=platform)
    if not (message.strip() or path):
        raise UserError("Give a message.")
    await _send(ctx, to, Post(Markdown(message), files=(await _copy_for_delivery(ctx, path),) if path else ()))
    return "Queued for delivery."


async def _send(ctx: ToolContext, to: Address, post: Post) -> None:
    await ctx.execution.write(lambda tx: ctx.execution.services.get(Outbox).put(tx, replace(to, reply_to=""), post))


async def _copy_for_delivery(ctx: ToolContext, path: str) -> Path:
    """Copy a file out of the workspace, unless it holds a secret.

    A command could replace the original with a symlink before it is delivered, but cannot reach the copy.
    """
    files = (await open_terminal(ctx.execution)).files
    name = posixpath.basename(await files.resolve(path)) or "file"
    copy = await asyncio.to_thread(scratch.new_file, ctx.execution.profile, name)
    await files.fetch(path, copy)
    if not copy.stat().st_size:
        raise UserError("{path} is empty, and chats refuse empty files.", path=path)
    await asyncio.to_thread(_check_for_secrets, copy, path, ctx.execution.services.secrets)
    return copy


def _check_for_secrets(copy: Path, name: str, secrets: Secrets) -> None:
    try:
        secrets.check_file(name, copy.read_bytes())
    except UserError:
        copy.unlink()
        raise
