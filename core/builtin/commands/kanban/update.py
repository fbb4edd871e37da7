"""The commands that change existing cards."""

import json
import os
from asyncio import to_thread
from collections.abc import Sequence
from typing import Annotated

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, code, lines
from core.builtin.commands.kanban.context import (
    AttemptId,
    BoardContext,
    CardId,
    CardIds,
    MoreIds,
    board_command,
    for_each,
)
from core.commands.command import Arg, Reply, RestOfLine
from core.kanban.cards import attempts, creation, links, rules
from core.kanban.cards.card import BlockKind, Card, Json
from core.kanban.cards.text_limit import comment_warnings
from core.kanban.cards.transaction import BoardTx
from core.kanban.service import BoardService
from core.platforms.types import Role

Metadata = Annotated[RestOfLine | None, Arg("a JSON object to pass to the next workers", metavar="JSON")]
Summary = Annotated[RestOfLine | None, Arg("a summary for the next workers; defaults to the result")]


@board_command("assign")
async def assign(ctx: BoardContext, card: CardId, profile: str) -> Reply:
    """Assign a card to a profile, or to `none`."""
    return await _assignment_reply(ctx, await ctx.board.write(rules.assign, card, profile))


@board_command("reassign")
async def reassign(
    ctx: BoardContext,
    card: CardId,
    profile: str,
    *,
    reclaim: Annotated[bool, Arg("stop its worker first")] = False,
    reason: RestOfLine | None = None,
) -> Reply:
    """Reassign a card to another profile, even while it is running."""
    return await _assignment_reply(
        ctx, await ctx.board.write(rules.assign, card, profile, reclaiming=reclaim, reason=reason)
    )


@board_command("reclaim")
async def reclaim(ctx: BoardContext, card: CardId, *, reason: RestOfLine | None = None) -> Reply:
    """Stop a card's worker and queue the card again."""
    changed = await ctx.board.write(rules.reclaim, card, reason)
    return Reply(_queued(changed, Phrase("Reclaimed {card}", card=code(card))), changed.json())


@board_command("link")
async def link(ctx: BoardContext, parent: str, child: str) -> Reply:
    """Make a card depend on another."""
    changed = await ctx.board.write(links.link, parent, child)
    return Reply(Phrase("Linked {parent} -> {child}", parent=code(parent), child=code(child)), changed.json())


@board_command("unlink")
async def unlink(ctx: BoardContext, parent: str, child: str) -> Reply:
    """Remove a card's dependency on another."""
    changed = await ctx.board.write(links.unlink, parent, child)
    return Reply(Phrase("Unlinked {parent} -> {child}", parent=code(parent), child=code(child)), changed.json())


@board_command("claim", role=Role.ADMIN)
async def claim(ctx: BoardContext, card: CardId, *, ttl: Annotated[int | None, Arg(metavar="SECONDS")] = None) -> Reply:
    """Claim a ready card to work on it yourself. The claim expires unless `heartbeat` renews it."""
    from core.kanban.dispatch import workspaces

    async def claimable(tx: BoardTx) -> Card:
        found = await tx.get(card)
        await attempts.check_claimable(tx, found)
        if found.repo:
            raise UserError("{card} works on a repository, so only a profile's worker can take it.", card=card)
        return found

    creation.check_range("--ttl", ttl)
    boards = ctx.services.get(BoardService)
    path, branch = await workspaces.make(ctx.services, ctx.board, await ctx.board.read(claimable))
    holder = f"{boards.machine}:{os.getpid()}"
    claimed = await ctx.board.write(attempts.claim, card, holder, ttl or boards.lease_seconds, str(path), branch)
    text = lines(Phrase("Claimed {card}", card=code(card)), Phrase("Workspace: {path}", path=str(path)))
    return Reply(text, claimed.json() | {"run_id": claimed.attempt})


@board_command("heartbeat")
async def heartbeat(ctx: BoardContext, card: CardId, *, note: RestOfLine | None = None, run: AttemptId = None) -> Reply:
    """Report that a running card is still being worked on, which renews its claim."""
    changed = await ctx.board_for_attempt(card, run).write(
        attempts.heartbeat, card, note, ctx.services.get(BoardService).lease_seconds
    )
    return Reply(Phrase("Heartbeat recorded for {card}", card=code(card)), changed.json())


@board_command("comment")
async def comment(
    ctx: BoardContext,
    card: CardId,
    text: RestOfLine,
    *,
    author: str | None = None,
    max_len: Annotated[int | None, Arg("truncate it to this many characters", metavar="N")] = None,
) -> Reply:
    """Add a comment for the card's next worker to read."""
    creation.check_range("--max-len", max_len)
    text = text.strip()[:max_len]
    changed = await ctx.board.with_author(author).write(rules.comment, card, text)
    return Reply(Phrase("Comment added to {card}", card=code(card)), changed.json(), warnings=comment_warnings(text))


@board_command("complete")
async def complete(
    ctx: BoardContext,
    cards: CardIds,
    *,
    result: RestOfLine | None = None,
    summary: Summary = None,
    metadata: Metadata = None,
    run: AttemptId = None,
) -> Reply:
    """Mark cards as done."""
    _check_only_ids(ctx, cards, "--result")
    if len(cards) > 1 and (summary, metadata, run) != (None, None, None):
        raise UsageError("--summary, --metadata and --run can be used with only one card at a time.")
    parsed_metadata = _parse_metadata(metadata)
    return await for_each(
        cards,
        lambda card: ctx.board_for_attempt(card, run).write(
            rules.complete, card, result=result, summary=summary, metadata=parsed_metadata
        ),
        lambda card: Phrase("Completed {card}", card=code(card.id)) if card.status == "done" else _describe_block(card),
    )


@board_command("edit")
async def edit(
    ctx: BoardContext, card: CardId, *, result: RestOfLine, summary: Summary = None, metadata: Metadata = None
) -> Reply:
    """Replace the result of a card that is done."""
    changed = await ctx.board.write(rules.edit, card, result, summary, _parse_metadata(metadata))
    return Reply(Phrase("Edited {card}", card=code(card)), changed.json())


@board_command("block")
async def block(
    ctx: BoardContext,
    card: CardId,
    reason: RestOfLine = "",
    *,
    kind: BlockKind | None = None,
    ids: MoreIds = (),
    run: AttemptId = None,
) -> Reply:
    """Block cards until someone unblocks them."""
    board, why = ctx.board_for_attempt(card, run), reason.strip() or None
    return await for_each([card, *ids], lambda each: board.write(rules.block, each, why, kind), _describe_block)


@board_command("schedule")
async def schedule(ctx: BoardContext, card: CardId, reason: RestOfLine = "", *, ids: MoreIds = ()) -> Reply:
    """Postpone cards until later."""
    return await for_each(
        [card, *ids],
        lambda each: ctx.board.write(rules.schedule, each, reason.strip() or None),
        lambda each: Phrase("Scheduled {card}", card=code(each.id)),
    )


@board_command("unblock")
async def unblock(ctx: BoardContext, cards: CardIds, *, reason: RestOfLine | None = None) -> Reply:
    """Unblock blocked or scheduled cards."""
    _check_only_ids(ctx, cards, "--reason")
    return await for_each(
        cards,
        lambda each: ctx.board.write(rules.unblock, each, reason),
        lambda each: _queued(each, Phrase("Unblocked {card}", card=code(each.id))),
    )


@board_command("answer")
async def answer(ctx: BoardContext, card: CardId, text: RestOfLine) -> Reply:
    """Answer a card that waits for a person, so that its work continues."""

    async def comment_and_resume(tx: BoardTx) -> Card:
        await rules.comment(tx, card, text)
        return await rules.resume(tx, card)

    resumed = await ctx.board.write(comment_and_resume)
    return Reply(_continued(resumed), resumed.json(), warnings=comment_warnings(text))


@board_command("reopen")
async def reopen(ctx: BoardContext, card: CardId, instruction: RestOfLine) -> Reply:
    """Have a finished card's worker do more, in the same workspace."""
    reopened = await ctx.board.write(rules.reopen, card, instruction, ctx.subscriber)
    return Reply(_continued(reopened), reopened.json())


@board_command("promote")
async def promote(
    ctx: BoardContext,
    card: CardId,
    reason: RestOfLine = "",
    *,
    ids: MoreIds = (),
    force: Annotated[bool, Arg("even if a parent card is not done")] = False,
    dry_run: bool = False,
) -> Reply:
    """Move cards to ready and reset their failure count."""
    results: list[Json] = []
    messages: list[Text] = []
    errors: list[Text] = []
    why = reason.strip() or None
    for card_id in dict.fromkeys([card, *ids]):
        error_text = None
        try:
            await ctx.board.write(rules.promote, card_id, why, force=force, dry_run=dry_run)
            messages.append(
                Phrase("Would promote {card}", card=code(card_id))
                if dry_run
                else Phrase("Promoted {card}", card=code(card_id))
            )
        except UserError as error:
            error_text = str(error)
            errors.append(error.text)
        results.append(
            {
                "task_id": card_id,
                "promoted": not error_text,
                "dry_run": dry_run,
                "forced": force,
                "reason": why,
                "error": error_text,
            }
        )
    return Reply(lines(*messages), results if ids else results[0], exit_code=int(bool(errors)), warnings=tuple(errors))


@board_command("archive")
async def archive(
    ctx: BoardContext,
    cards: CardIds = (),
    *,
    rm: Annotated[MoreIds, Arg("permanently delete these archived cards")] = (),
) -> Reply:
    """Archive cards. Cards that depend on them can then continue."""

    async def erase(card_id: str) -> Card:
        card, folders = await ctx.board.write(rules.delete, card_id), ctx.services.get(BoardService).folders
        await to_thread(folders.delete_files, card.board, card.id)
        return card

    if bool(cards) == bool(rm):
        raise UserError("Specify either cards to archive or, with --rm, archived cards to delete, but not both.")
    if rm:
        return await for_each(rm, erase, lambda card: Phrase("Deleted {card}", card=code(card.id)))
    return await for_each(
        cards,
        lambda each: ctx.board.write(rules.archive, each),
        lambda each: Phrase("Archived {card}", card=code(each.id)),
    )


@board_command("cancel")
async def cancel(ctx: BoardContext, card: CardId, *, dry_run: bool = False) -> Reply:
    """Archive a card or a swarm, and every card that depends on it."""
    cards = await ctx.board.write(rules.cancel, card, dry_run=dry_run)
    ids = code(", ".join(each.id for each in cards))
    text = Phrase("Would cancel {cards}", cards=ids) if dry_run else Phrase("Cancelled {cards}", cards=ids)
    return Reply(text, [each.json() if ctx.board.actor.may_see(each) else {"id": each.id} for each in cards])


async def _assignment_reply(ctx: BoardContext, card: Card) -> Reply:
    text = Phrase("Assigned {card} to {profile}", card=code(card.id), profile=card.assignee or Phrase("nobody"))
    return Reply(text, card.json(), warnings=tuple(await ctx.assignee_warnings(card.assignee)))


def _queued(card: Card, confirmation: Text) -> Text:
    """Confirm that a card was queued again, and say so if it cannot start yet."""
    return lines(confirmation, _describe_block(card) if card.status == "todo" else None)


def _continued(card: Card) -> Text:
    if card.status == "todo":
        return _queued(card, Phrase("Comment added to {card}", card=code(card.id)))
    return Phrase("Comment added. Work on {card} continues.", card=code(card.id))


def _describe_block(card: Card) -> Text:
    if card.status == "blocked":
        return Phrase("Blocked {card}", card=code(card.id)), f": {card.reason}" if card.reason else ""
    if card.status == "todo":
        return Phrase("{card} waits for its parents", card=code(card.id))
    return Phrase("{card} was blocked twice for the same reason, so it was moved to triage", card=code(card.id))


def _check_only_ids(ctx: BoardContext, cards: Sequence[str], flag: str) -> None:
    """In a chat, reject text after the card ids.

    `block` takes a reason there, so people try it with other commands too. The card must not change while their text is
    dropped.
    """
    if ctx.inbox_event and (stray := next((word for word in cards[1:] if word and not word.startswith("t_")), None)):
        raise UsageError("{word} is not a card id. Put text after {flag}.", word=stray, flag=code(flag))


def _parse_metadata(text: str | None) -> Json | None:
    def reject_constant(name: str) -> None:
        raise ValueError(f"{name} is not JSON")

    if text is None:
        return None
    try:
        found = json.loads(text, parse_constant=reject_constant)
    except (ValueError, RecursionError) as error:
        raise UsageError("--metadata is not valid JSON: {cause}", cause=str(error)) from None
    if not isinstance(found, dict):
        raise UsageError("--metadata must be a JSON object.")
    return found
