"""Tells someone that a post was not delivered: its chat, else whoever asked for it, else the admins.

A notice names the post by its id and quotes none of it, because it may go to another audience.
"""

from collections.abc import Callable
from enum import IntEnum

from core.base.text import Phrase, Text, code, lines
from core.delivery import undelivered
from core.delivery.outbox import Outbox
from core.delivery.undelivered import REPORT_PREFIX, Failure, Undelivered
from core.platforms.types import Address, Post
from core.services import Services
from core.sessions.admins import admin_chats, private_chat
from core.storage.sqlite import Tx

Describe = Callable[[Tx, str], Text | None]  # takes a slot, and says what its post was part of


class _Recipient(IntEnum):
    CHAT = 0
    ASKER = 1
    ADMINS = 2


def report_outcome(
    services: Services, tx: Tx, row_id: int, slot: str, failure: Failure | None, describe: Describe
) -> None:
    """Queue the first notice for a post that failed, or the next one for a notice that failed too."""
    if slot.startswith(REPORT_PREFIX):
        post_id, recipient, _ = map(int, slot.removeprefix(REPORT_PREFIX).split(":"))
        if failure:
            undelivered.delete(tx, row_id)
            _tell(services, tx, post_id, recipient + 1, describe)
        else:
            undelivered.mark_reported(tx, post_id)
    elif failure and not failure.is_reported:
        _tell(services, tx, row_id, _Recipient.ASKER if failure.lost_access else _Recipient.CHAT, describe)


def _tell(services: Services, tx: Tx, post_id: int, first: int, describe: Describe) -> None:
    if (post := undelivered.get(tx, post_id)) is None:
        return  # it has been sent again meanwhile
    for recipient in list(_Recipient)[first:]:
        if chats := _chats(services, tx, post, recipient):
            break
    else:
        return
    notice = lines(
        describe(tx, post.slot),
        Phrase("A message to {chat} was not delivered: {cause}", chat=code(post.to.label), cause=post.failure or ""),
        Phrase("{command} sends it again.", command=code(f"/resend {post.id}")),
    )
    for number, to in enumerate(chats):
        services.get(Outbox).put(tx, to, Post(notice), slot=f"{REPORT_PREFIX}{post.id}:{recipient.value}:{number}")


def _chats(services: Services, tx: Tx, post: Undelivered, recipient: _Recipient) -> list[Address]:
    to = post.to
    if recipient is _Recipient.CHAT:
        was_asked_there = to.direct or to.reply_to or to.token
        return [to] if was_asked_there else []
    chats = admin_chats(services, tx) if recipient is _Recipient.ADMINS else [private_chat(tx, to.asker)]
    return [chat for chat in chats if chat and chat.label != to.label]
