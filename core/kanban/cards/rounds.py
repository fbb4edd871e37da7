"""Sends the worker of a card with a pull request back to its branch, for a bounded number of rounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from core.kanban.cards import pull_requests, rules
from core.kanban.cards.card import Card
from core.kanban.cards.pull_requests import News, PullRequest
from core.kanban.cards.transaction import BoardTx

if TYPE_CHECKING:
    from core.settings.repos import Repo


class RoundCause(StrEnum):
    REVIEW = "review"
    CHECK = "check"
    REPLY = "reply"
    BRANCH_MOVED = "branch_moved"


async def take_reply(tx: BoardTx, card_id: str, text: str, repos: Mapping[str, Repo]) -> Card | None:
    """Start a round with a reply from the chat. If the worker is running, the round starts when it has finished.

    Return None, and change nothing, if the card is in neither state, has no open pull request or is not the actor's.
    """
    card = await tx.get(card_id, lock=True)
    pull, repo = await pull_requests.get(tx, card), repos.get(card.repo or "")
    if not (pull and repo and card.status in ("done", "running") and tx.actor.may_change(card)) or pull.has_ended:
        return None
    if card.status == "done":
        await send_back(tx, card, pull, [text], RoundCause.REPLY, repo.max_rounds)
    else:
        await rules.answer(tx, card.id, text)
    return await tx.get(card_id)


async def send_back(
    tx: BoardTx, card: Card, pull: PullRequest, notes: Sequence[str], cause: RoundCause, max_rounds: int
) -> None:
    """Add the notes to a locked card that is done, and queue it again if it has a round left.

    If it has none, the chat is told: of each reply, and otherwise once for each push.
    """
    await tx.update(card, has_unread_reply=False)
    *earlier, last = notes
    for note in earlier:
        await rules.comment(tx, card.id, note)
    if pull.rounds < max_rounds:
        await pull_requests.update(tx, pull, rounds=pull.rounds + 1)
        await pull_requests.announce(tx, card, pull, News.SENT_BACK, cause=cause, round=pull.rounds, limit=max_rounds)
        await rules.reopen(tx, card.id, last, None)
        return
    await rules.comment(tx, card.id, last)
    if (key := f"out of rounds:{pull.pushed}") not in pull.seen_keys or cause is RoundCause.REPLY:
        await pull_requests.mark_seen(tx, pull, {key})
        await pull_requests.announce(tx, card, pull, News.OUT_OF_ROUNDS, limit=max_rounds)
