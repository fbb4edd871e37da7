"""The `/resend` command, and the list of undelivered posts that `/status` shows."""

from typing import Annotated

from core.base.errors import UserError
from core.base.text import Phrase, Text, code, lines, truncate_line
from core.commands.command import Arg, CommandContext, Reply, command
from core.delivery import undelivered
from core.delivery.outbox import Outbox
from core.delivery.undelivered import Undelivered
from core.platforms.types import Role
from core.storage.sqlite import Tx

MAX_LISTED = 10


@command("resend", role=Role.MEMBER)
async def resend(
    ctx: CommandContext,
    number: Annotated[int, Arg("from `/status`; unset: all that it lists", metavar="ID")] = 0,
    *,
    discard: Annotated[bool, Arg("delete them instead")] = False,
) -> Reply:
    """Send undelivered messages again."""
    if discard and not ctx.audience.is_person:  # in a room, they may be other people's answers
        raise UserError("Send this command in a private chat.")
    act = undelivered.delete if discard else ctx.services.get(Outbox).resend

    def write(tx: Tx) -> list[int]:
        failed = [post.id for post in list_undelivered(ctx, tx) if post.failure and number in (0, post.id)]
        for post_id in failed:
            act(tx, post_id)
        return failed

    ids = await ctx.services.db.write(write)
    if number and not ids:
        raise UserError("Message {id} is not one that failed and that you can send again from here.", id=number)
    if discard:
        return Reply(Phrase("Messages discarded: {count}", count=len(ids)), {"discarded": ids})
    text = Phrase("Messages queued again: {count}", count=len(ids)) if ids else Phrase("No message has failed.")
    return Reply(text, {"resent": ids})


def list_undelivered(ctx: CommandContext, tx: Tx) -> list[Undelivered]:
    """Return this chat's undelivered posts. In private, add those that the caller asked for, or all for an admin."""
    here = ctx.inbox_event.to if ctx.inbox_event else None

    def is_visible(post: Undelivered) -> bool:
        if ctx.audience.is_person and (ctx.caller.is_admin or post.to.asker == ctx.caller.id):
            return True
        return here is not None and post.to.label == here.label

    return list(filter(is_visible, undelivered.list_all(tx)))


def format_undelivered(posts: list[Undelivered]) -> Text | None:
    if not posts:
        return None
    has_failed = any(post.failure for post in posts)
    return lines(
        Phrase("Undelivered messages: {count}", count=len(posts)),
        *map(_format_post, posts[-MAX_LISTED:]),
        Phrase("…and {count} more", count=len(posts) - MAX_LISTED) if len(posts) > MAX_LISTED else None,
        Phrase("{command} sends the failed ones again.", command=code("/resend")) if has_failed else None,
    )


def _format_post(post: Undelivered) -> Text:
    state = Phrase("failed") if post.failure else Phrase("still being tried")
    cause = truncate_line(post.failure or post.problem or "", 200)
    return f"{post.id} → ", code(post.to.label), ", ", state, f": {cause}" if cause else ""
