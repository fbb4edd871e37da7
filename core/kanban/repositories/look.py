"""One look at a card's pull request: pushes and opens what is due, and acts on what has happened on the forge.

A look compares the board with the forge, so it can be repeated after a crash. Polling and webhooks both lead here.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Self

from core.base.secrets import Secrets
from core.base.text import truncate_line
from core.kanban.cards import checkouts, pull_requests, queries, rounds, rules
from core.kanban.cards.card import Card
from core.kanban.cards.checkouts import StoredCheckout, branch_of
from core.kanban.cards.pull_requests import News, PullRequest
from core.kanban.cards.rounds import RoundCause
from core.kanban.cards.transaction import Board, BoardTx
from core.kanban.repositories import wording
from core.kanban.repositories.checking_out import check_access
from core.kanban.swarm import TITLE_PREFIX
from core.repos.forges.clients import forge_of, require_write_access
from core.repos.forges.forge import FailedCheck, Pull, ReviewComment
from core.repos.mirror import BadCommits, BranchMoved, Commits, Mirror
from core.repos.repository import Repository
from core.services import Services

_UNREAD_REPLY = "A comment above came while the last worker was running, and has not been dealt with."
_BRANCH_MOVED = (
    "The branch on the forge has commits that yours lacked, so nothing was pushed. "
    "They are now merged into your checkout. Check that the result works."
)


@dataclass(frozen=True)
class CardState:
    """A card with its checkout and its pull request, as they were at one moment."""

    card: Card
    checkout: StoredCheckout
    pull: PullRequest

    @classmethod
    async def load(cls, tx: BoardTx, card_id: str, *, lock: bool = False) -> Self | None:
        for card in await tx.select_cards("id = $1 FOR UPDATE" if lock else "id = $1", card_id):
            if (checkout := await checkouts.get(tx, card.id)) and (pull := await pull_requests.get(tx, card)):
                return cls(card, checkout, pull)
        return None

    @property
    def is_at_rest(self) -> bool:
        """Whether the worker has finished, and its commits are on the board."""
        return self.card.status == "done" and self.checkout.state == "saved"

    @property
    def has_unpushed_commits(self) -> bool:
        return self.checkout.head not in (None, self.pull.pushed)


class Look:
    def __init__(self, services: Services, board: Board, state: CardState) -> None:
        self._services, self._board, self._state = services, replace(board, slug=state.card.board), state
        self._repository = Repository.load(services, state.card.repo or "")
        self._forge, self._branch = forge_of(services, self._repository), branch_of(state.card.id)
        self._max_rounds = self._repository.settings.max_rounds

    async def run(self) -> None:
        """Raises a `UserError` if the forge or the settings are at fault."""
        state, number, base = self._state, self._state.pull.number, self._state.checkout.base
        found = await (self._forge.get_pull(number) if number else self._forge.find_pull(self._branch, base))
        if found and not number:  # a crash came between opening it and recording that
            await self._record_opened(found)
        if found and found.state != "open":
            await self._record_end(found)
            return
        if not state.is_at_rest:
            return
        check_access(self._services, state.card)
        if state.has_unpushed_commits and not await self._push():
            return
        if found is None:
            title, body = await self._board.read(_describe, state.card, self._services.secrets)
            await self._record_opened(await self._forge.open_pull(self._branch, base, title, body))
        else:
            await self._take_feedback(found, with_checks=not state.has_unpushed_commits)

    async def _push(self) -> bool:
        """Push the saved commits, and return whether the forge has them."""
        card_id = self._state.card.id
        if not (saved := await self._board.read(checkouts.read_commits, card_id)):
            return False
        commits = Commits(*saved)

        async def record_pushed(tx: BoardTx, state: CardState) -> None:
            await pull_requests.update(tx, state.pull, pushed=commits.head)
            if state.checkout.head == commits.head:
                await checkouts.drop_packs(tx, [state.card.id])
            if state.pull.url:
                await pull_requests.announce(tx, state.card, state.pull, News.PUSHED)

        async def send_back(tx: BoardTx, state: CardState) -> None:
            if state.is_at_rest and f"moved:{commits.head}" not in state.pull.seen_keys:
                await pull_requests.mark_seen(tx, state.pull, {f"moved:{commits.head}"})
                await rounds.send_back(
                    tx, state.card, state.pull, [_BRANCH_MOVED], RoundCause.BRANCH_MOVED, self._max_rounds
                )

        try:
            await Mirror(self._services, self._repository).push(commits, self._branch)
        except BranchMoved:
            await self._write(send_back)
            return False
        except BadCommits as error:
            await require_write_access(self._forge, self._repository)  # Gitea reports its lack as it does bad commits
            await self._board.write(rules.refuse_commits, card_id, self._services.secrets.mask(str(error)))
            return False
        await self._write(record_pushed)
        return True

    async def _take_feedback(self, found: Pull, *, with_checks: bool) -> None:
        """Send the worker back with the new comments of people who have write access, and the failed checks."""
        seen = self._state.pull.seen_keys
        new = [each for each in await self._forge.list_comments(found) if each.key not in seen]
        comments = await self._from_writers([each for each in new if each.author != found.author and each.text.strip()])
        checks = await self._forge.list_failed_checks(found, seen) if with_checks else []
        if not (new or checks or self._state.card.has_unread_reply):
            return

        async def record(tx: BoardTx, state: CardState) -> None:
            if not state.is_at_rest or state.pull.seen_keys != seen:  # the next look finds them again
                return
            await pull_requests.mark_seen(tx, state.pull, {each.key for each in new} | {each.key for each in checks})
            if notes := self._format(comments, checks):
                cause = RoundCause.REVIEW if comments else RoundCause.CHECK
                await rounds.send_back(tx, state.card, state.pull, notes, cause, self._max_rounds)
            elif state.card.has_unread_reply:
                await rounds.send_back(tx, state.card, state.pull, [_UNREAD_REPLY], RoundCause.REPLY, self._max_rounds)

        await self._write(record)

    def _format(self, comments: list[ReviewComment], checks: list[FailedCheck]) -> list[str]:
        mask = self._services.secrets.mask
        return wording.format_feedback(
            [replace(each, text=mask(each.text)) for each in comments],
            [replace(each, report=mask(each.report)) for each in checks],
        )

    async def _from_writers(self, comments: list[ReviewComment]) -> list[ReviewComment]:
        one_each = {each.author: each for each in comments if each.author}
        writers = {author for author, each in one_each.items() if await self._forge.has_write_access(each)}
        return [each for each in comments if each.author in writers]

    async def _record_opened(self, found: Pull) -> None:
        async def record(tx: BoardTx, state: CardState) -> None:
            if state.pull.state == "pending":
                await pull_requests.update(tx, state.pull, state="open", number=found.number, url=found.url)
                await pull_requests.announce(tx, state.card, state.pull, News.OPENED)

        await self._write(record)

    async def _record_end(self, found: Pull) -> None:
        async def record(tx: BoardTx, state: CardState) -> None:
            if not state.pull.has_ended:
                await pull_requests.update(tx, state.pull, state=found.state)
                await pull_requests.announce(tx, state.card, state.pull, News(found.state))
                if state.is_at_rest and state.has_unpushed_commits and state.checkout.head != found.head:
                    await pull_requests.announce(tx, state.card, state.pull, News.NOT_PUSHED)

        await self._write(record)

    async def _write(self, change: Callable[[BoardTx, CardState], Awaitable[None]]) -> None:
        """Make a change to the card as it is now, unless it has been deleted."""

        async def transaction(tx: BoardTx) -> None:
            if state := await CardState.load(tx, self._state.card.id, lock=True):
                await change(tx, state)

        await self._board.write(transaction)


async def _describe(tx: BoardTx, card: Card, secrets: Secrets) -> tuple[str, str]:
    """Return a pull request's title and description. One for the last step of a plan has the plan's title."""
    detail, title = await queries.detail(tx, card.id), card.title
    if card.plan and any(parent.plan_id == card.plan for parent in detail.parents):
        for lead in await tx.select_cards("id = $1 AND audience = $2", card.plan, card.audience):
            title = lead.title.removeprefix(TITLE_PREFIX)
    body = wording.format_body(card, secrets.mask(detail.latest_summary or ""))
    return truncate_line(secrets.mask(title), wording.MAX_TITLE_LENGTH), body
