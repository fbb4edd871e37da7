"""`talaria send`: send a message from a script, without the model."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

from core.base.errors import UsageError, UserError
from core.base.host import HostKind
from core.base.text import Markdown, Phrase
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.delivery import undelivered
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.platforms.types import Address, Post, Role
from core.runs.source import report_delivery
from core.services import Services
from core.sessions.admins import home_channel
from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from gateway.service import instance

MAX_TEXT_LENGTH = 100_000
DELIVERY_TIMEOUT_SECONDS = 60


@command("send", role=Role.ADMIN, on=Surface.CLI)
async def send(
    ctx: CommandContext,
    text: Annotated[str, Arg("unset or `-`: standard input", joined=True)] = "-",
    *,
    to: Annotated[str, Arg("a platform alone means its home channel", ("-t",), "PLATFORM[:CHAT[:THREAD]]")],
    markdown: Annotated[bool, Arg("render the text as Markdown")] = False,
) -> Reply:
    """Send a message to a chat, and wait until it is delivered."""
    services, address = ctx.services, _resolve_address(ctx.services, to)
    if text == "-":
        text = _read_stdin()
    text = text.strip()
    if not 0 < len(text) <= MAX_TEXT_LENGTH:
        raise UsageError("Give a message of 1 to {most} characters.", most=f"{MAX_TEXT_LENGTH:,}")
    post = Post(Markdown(text) if markdown else text)
    if instance.find(services.home, HostKind.GATEWAY):  # it tracks the bot's rate limits, so let it send
        if not await _deliver(services, address, post):
            raise UserError("The message is still queued. The gateway will send it when it can.")
    elif not await _deliver_without_gateway(services, address, post):
        raise UserError(
            "{platform} could not be reached, so the message may not have arrived.", platform=address.platform
        )
    return Reply(Phrase("Sent."), {"sent": True, "platform": address.platform, "chat_id": address.chat})


def _read_stdin() -> str:
    """Read piped input, but only as much as it takes to tell that it is too long."""
    if sys.stdin.isatty():
        return ""
    max_bytes = 4 * (MAX_TEXT_LENGTH + 1)  # a character takes up to four bytes
    return sys.stdin.buffer.read(max_bytes).decode("utf-8-sig", "replace")


def _resolve_address(services: Services, target: str) -> Address:
    named = Address.parse(target)
    platform = named.platform
    if not services.profile.settings.platform(platform).is_active:
        raise UserError("{platform} is not a platform that is set up here.", platform=platform)
    if address := named if named.chat else home_channel(services, platform):
        return address
    raise UserError("{platform} has no home channel. Name a chat, or send /sethome in one.", platform=platform)


async def _deliver_without_gateway(services: Services, to: Address, post: Post) -> bool:
    """Deliver from this process, through a temporary outbox.

    If it used the real one, a gateway that started meanwhile would send the same posts again.
    """
    _ = services.adapters  # built first, so that the web chat's messages go to the real database
    with tempfile.TemporaryDirectory() as folder:
        services.db = Database(Path(folder, "outbox.db"), MAIN_SCHEMA)
        services.home.create()
        services.tasks.start(services.get(Sender).serve(partial(report_delivery, services)))
        try:
            return await _deliver(services, to, post)
        finally:
            await services.tasks.cancel()
            await services.db.close()


async def _deliver(services: Services, to: Address, post: Post) -> bool:
    """Queue the post and wait. Return False on a timeout, and raise if the platform rejects it."""
    outbox = services.get(Outbox)
    post_id = await services.db.write(lambda tx: outbox.put_awaited(tx, to, post, DELIVERY_TIMEOUT_SECONDS))
    row = await undelivered.wait_for(services.db, post_id, DELIVERY_TIMEOUT_SECONDS)
    if row and row.failure:
        raise UserError("{platform} refused the message: {cause}", platform=to.platform, cause=row.failure)
    return row is None
