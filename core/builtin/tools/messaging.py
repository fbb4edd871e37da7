"""Tools that react and send files in the current chat, and list and write to other chats."""

import asyncio
import posixpath
from dataclasses import replace
from pathlib import Path

from core.base.errors import UserError
from core.base.secrets import Secrets
from core.base.text import Markdown, code
from core.builtin.tools import conditions
from core.delivery import readers, undelivered
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.guard.risks import Access, Crossing
from core.history.quoting import name_label
from core.platforms.adapter import Emoji, PlatformError
from core.platforms.audience import Audience
from core.platforms.types import Address, Post
from core.runs.silence import SILENT
from core.sessions import known_rooms
from core.sessions.admins import home_channel, private_chat
from core.tools import scratch
from core.tools.terminal import granted_files, open_terminal, read_risk
from core.tools.tool import Effect, Output, ToolContext, tool

OUTCOME_WAIT_SECONDS = 30


async def _send_file_risk(ctx: ToolContext, path: str, caption: str) -> Access | Crossing | None:
    assert ctx.execution.spec.origin
    to, audience = ctx.execution.spec.origin, ctx.execution.audience
    if await ctx.execution.services.db.read(lambda tx: readers.may_show(tx, to, audience)):
        return await read_risk(ctx, path)
    return await _crossing(ctx, to, caption, path)


@tool(
    toolset="messaging",
    effect=Effect.UNREPEATABLE,
    risk=_send_file_risk,
    also_in=("file", "terminal", "code_execution", "browser"),
    available_if=conditions.has_chat,
)
async def send_file(ctx: ToolContext, path: str, caption: str = "") -> str:
    """Send a file or image to this chat."""
    assert ctx.execution.spec.origin
    post = Post(Markdown(caption), files=(await _copy_for_delivery(ctx, path),))
    return await _send(ctx, ctx.execution.spec.origin, post)


async def _send_message_risk(ctx: ToolContext, target: str, message: str, path: str) -> Crossing | None:
    if not (message.strip() or path):
        raise UserError("Give a message.")
    return await _crossing(ctx, await _resolve_target(ctx, target), message, path)


@tool(
    toolset="messaging",
    effect=Effect.UNREPEATABLE,
    risk=_send_message_risk,
    deferred=conditions.is_not_private,
    restricted=True,
    rare_options=("path",),
)
async def send_message(ctx: ToolContext, target: str, message: str, path: str = "") -> str:
    """Send a message to another chat; the user is asked to confirm. target: #NAME, or an id from list_chats.

    An id is PLATFORM:CHAT_ID[:THREAD_ID], or PLATFORM for its home channel. Names work only from a private chat.
    path: a file to send too.
    """
    post = Post(Markdown(message), files=(await _copy_for_delivery(ctx, path),) if path else ())
    return await _send(ctx, await _resolve_target(ctx, target), post)


@tool(toolset="messaging", effect=Effect.READ_ONLY, deferred=True, also_in=("session_search",))
async def list_chats(ctx: ToolContext) -> str:
    """List the chats that send_message, a job or chat_history can name."""
    execution, services = ctx.execution, ctx.execution.services
    here, caller = execution.spec.origin, execution.caller
    found = [f"{here.label}: this chat"] if here else []
    if not (here and here.direct) and (own := await services.db.read(lambda tx: private_chat(tx, caller.id))):
        found.append(f"{own.label}: the user's private chat with you")
    platforms = services.profile.settings.platforms
    found += (f"{name}: its home channel" for name, each in platforms.items() if each.is_active and each.home_channel)
    if not execution.audience.can_read(Audience.person(caller.id)):  # even a room's name can be private
        return "\n".join([*found, "Other rooms are listed only in a private chat. /whoami in a room shows its id."])
    joined = await known_rooms.list_joined_by(services, caller.id)
    found += (f"{at.label}: the room {name_label(name)}" if name else at.label for at, name in joined.items())
    return "\n".join([*found, "A room is listed if the user is in it and you are in use there."])


@tool(toolset="messaging", effect=Effect.REPEATABLE, available_if=conditions.can_react, deferred=True)
async def react(ctx: ToolContext, emoji: Emoji) -> Output:
    """React to the user's message instead of answering it. This ends your turn."""
    to = ctx.execution.spec.origin
    if not (to and to.reply_to):
        raise UserError("There is no message to react to. Answer in words.")
    try:
        await ctx.execution.services.get(Sender).add_reaction(to, emoji)
    except PlatformError as error:
        raise UserError("The reaction failed: {cause}. Answer in words.", cause=str(error)) from None
    return Output(SILENT, final=True)


async def _resolve_target(ctx: ToolContext, target: str) -> Address:
    services, caller = ctx.execution.services, ctx.execution.caller
    if target.startswith("#"):
        if not ctx.execution.audience.can_read(Audience.person(caller.id)):
            raise UserError("A room can be named only from a private chat. Give its id, which /whoami shows there.")
        return await known_rooms.find_by_name(services, caller.id, target)
    address = Address.parse(target)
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
    return to


async def _crossing(ctx: ToolContext, to: Address, message: str, path: str) -> Crossing | None:
    """Return what the caller must confirm, unless the chat's readers are the run's own audience."""
    audience = await ctx.execution.services.db.read(lambda tx: readers.audience_at(tx, to))
    if audience == ctx.execution.audience:
        return None
    if path:
        files = (await open_terminal(ctx.execution)).files
        message = f"{message}\n\n📎 {await files.resolve(path)}".strip()
    return Crossing(message, code(to.label), audience.key)


async def _send(ctx: ToolContext, to: Address, post: Post) -> str:
    """Send a post, and say what became of it."""
    services, to = ctx.execution.services, replace(to, reply_to="", asker=ctx.execution.caller.id)
    post_id = await ctx.execution.write(lambda tx: services.get(Outbox).put_awaited(tx, to, post, OUTCOME_WAIT_SECONDS))
    row = await undelivered.wait_for(services.db, post_id, OUTCOME_WAIT_SECONDS)
    if row is None:
        return "Delivered."
    if row.failure:
        raise UserError("It was not delivered: {cause}", cause=row.failure)
    return (
        f"Not delivered yet: {row.problem or 'it is waiting in the queue'}. It will be tried for a day, and the user "
        "is told if it fails. Do not send it again."
    )


async def _copy_for_delivery(ctx: ToolContext, path: str) -> Path:
    """Copy a file out of the workspace, unless it holds a secret.

    A command could replace the original with a symlink before it is delivered, but cannot reach the copy.
    """
    files = await granted_files(ctx)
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
