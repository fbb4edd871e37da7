"""A message from a script, with no model."""

import asyncio
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated

from core.chat.vocabulary import Address, Post, Role
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.delivery import outbox
from core.delivery.outbox import Outbox
from core.delivery.sender import Sender
from core.host import HostKind
from core.refusal import Misuse, Refusal
from core.runs.source import report_delivery
from core.services import Services
from core.storage.schema import CONVERSATIONS
from core.storage.sqlite import Database
from core.text import Markdown, Phrase
from gateway import instance

LONGEST_TEXT = 100_000
PATIENCE_SECONDS = 60


@command("send", role=Role.ADMIN, on=Surface.CLI)
async def send(
    ctx: CommandContext,
    text: Annotated[str, Arg("unset or `-`: standard input", joined=True)] = "-",
    *,
    to: Annotated[str, Arg("a platform alone means its home channel", ("-t",), "PLATFORM[:CHAT[:THREAD]]")],
    markdown: Annotated[bool, Arg("render the text as Markdown")] = False,
) -> Reply:
    """Send a message to a chat, and wait until it is delivered."""
    services, address = ctx.services, _address(ctx.services, to)
    if text == "-":
        text = "" if sys.stdin.isatty() else sys.stdin.buffer.read(4 * LONGEST_TEXT + 4).decode("utf-8-sig", "replace")
    if not 0 < len(text := text.strip()) <= LONGEST_TEXT:
        raise Misuse("Give a message of 1 to {most} characters.", most=f"{LONGEST_TEXT:,}")
    post = Post(Markdown(text) if markdown else text)
    if instance.find(services.home, HostKind.GATEWAY):  # it keeps the bot's rate limits, so it does the sending
        if not await _is_delivered(services, address, post):
            raise Refusal("The message is still queued. The gateway will send it when it can.")
    elif not await _is_delivered_alone(services, address, post):
        raise Refusal(
            "{platform} could not be reached, so the message may not have arrived.", platform=address.platform
        )
    return Reply(Phrase("Sent."), {"sent": True, "platform": address.platform, "chat_id": address.chat})


def _address(services: Services, target: str) -> Address:
    from core.chat.admins import home_channel

    named = Address.parse(target)
    if not services.profile.settings.platform(platform := named.platform).is_on:
        raise Refusal("{platform} is not a platform that is set up here.", platform=platform)
    if address := named if named.chat else home_channel(services, platform):
        return address
    raise Refusal("{platform} has no home channel. Name a chat, or send /sethome in one.", platform=platform)


async def _is_delivered_alone(services: Services, to: Address, post: Post) -> bool:
    """Through an outbox of its own, or a gateway that started meanwhile would send the same posts."""
    with tempfile.TemporaryDirectory() as folder:
        services.db = Database(Path(folder, "outbox.db"), CONVERSATIONS)
        services.home.create()
        services.tasks.start(services.get(Sender).serve(partial(report_delivery, services)))
        try:
            return await _is_delivered(services, to, post)
        finally:
            await services.tasks.cancel()
            await services.db.close()


async def _is_delivered(services: Services, to: Address, post: Post) -> bool:
    await services.get(Outbox).send(to, post, slot=(slot := f"send:{os.urandom(8).hex()}"))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while await services.db.read(lambda tx: outbox.has_slot(tx, slot)):
        if failure := await services.db.read(lambda tx: outbox.failure_of(tx, slot)):
            raise Refusal("{platform} refused the message: {cause}", platform=to.platform, cause=failure)
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
