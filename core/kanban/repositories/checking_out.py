"""Prepares a card's checkout for its worker, and saves the commits in it once the card is done.

Neither step knows how the worker is driven. It only has to leave its changes in the folder.
"""

import asyncio
from pathlib import Path

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.base.text import shorten, truncate_line
from core.history.quoting import quoted
from core.kanban import machines
from core.kanban.cards import checkouts, links, pull_requests, rules
from core.kanban.cards.card import Card, EventKind
from core.kanban.cards.checkouts import branch_of
from core.kanban.cards.pull_requests import News
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.service import BoardService
from core.repos.access import require_usable
from core.repos.checkout import Checkout
from core.repos.mirror import Commits, Mirror
from core.repos.repository import Repository
from core.services import Services
from core.settings.webhooks import ROUTE_PREFIX
from core.storage.tasks import Tasks, retry_storage

MAX_SUBJECT_LENGTH = 72
_CHECKOUT = (
    "Your workspace is a git checkout of {name}, on your own branch {branch}, which started from origin/{base}. "
    "Commit there. What you leave uncommitted is committed for you, so keep other files out of it. "
    "You cannot push or fetch, and must not rewrite the commits of earlier runs."
)
_PUBLISHED = (
    "When the card is complete, the branch is pushed and a draft pull request is opened. "
    "The card's summary becomes its description, so write that for everyone who can read the repository."
)
_UPDATED = "When the card is complete, the new commits are pushed to the pull request {url}."
_HANDED_OVER = "When the card is complete, the cards that wait for it get its commits."
_COMBINED = "The commits of {cards} are merged into it."
_CONFLICTS = "The merge left conflict markers in these files. Resolve them first: {files}"
_RUN_TESTS = (
    "Run the repository's tests on it, and say what you ran. If they fail or you cannot run them, do not pass the work."
)
_STRANDED = (
    "Its commits are only on the machine {machine}, which is offline. `/kanban unblock {card}` does the work again. "
    "If the machine comes back, `/kanban complete {card}` takes the commits from there."
)
_TESTS_ARE_RUN = "If you pass the work, {command} is run on it, and the card is blocked if that fails."


def check_access(services: Services, card: Card) -> None:
    """Raise a `UserError` if the card's owner may no longer use its repository. A route has the one that it names."""
    if not card.owner.startswith(ROUTE_PREFIX):
        require_usable(services.profile.settings, card.repo or "", card.caller, card.readers, is_agent=False)


async def check_out(services: Services, board: Board, card: Card, folder: Path) -> str:
    """Bring a claimed card's checkout up to date, and return what its worker must know about it."""
    repository, branch = Repository.load(services, card.repo or ""), branch_of(card.id)
    check_access(services, card)
    checkout = await _open(services, repository, card, card.assignee or "", folder)
    earlier = await board.read(checkouts.get, card.id)
    async with Mirror(services, repository).snapshot(earlier.base if earlier else repository.settings.base) as snapshot:
        is_new = await checkout.fill(snapshot, branch)
    if is_new:  # before any merge, so that `setup` runs only what the base branch has
        await checkout.prepare(card.id)
    parents, conflicts = await board.read(_parents_with_commits, card), []
    if pushed := snapshot.tip_of(branch):
        conflicts += await checkout.merge(Commits(pushed, b""), f"Merge origin/{branch}")
    for source in (card, *parents):
        if saved := await board.read(checkouts.read_commits, source.id):
            conflicts += await checkout.merge(Commits(*saved), f"Merge {_subject(source)}")
        elif source is not card and (tip := snapshot.tip_of(branch_of(source.id))):  # its pack was dropped when pushed
            conflicts += await checkout.merge(Commits(tip, b""), f"Merge {_subject(source)}")
    home, base_commit = services.get(BoardService).home_name, snapshot.tip_of(snapshot.base) or ""
    if earlier or parents or not is_new:
        conflicts += await checkout.find_conflict_markers(base_commit)
    await board.write(checkouts.begin, card, home, snapshot.base, base_commit)
    files = shorten(quoted(sorted(set(conflicts))), 4000, whole="the merge commits")
    notes = (
        _CHECKOUT.format(name=repository.name, branch=branch, base=snapshot.base),
        _COMBINED.format(cards=", ".join(parent.id for parent in parents)) if parents else "",
        _CONFLICTS.format(files=files) if conflicts else "",
        _describe_tests(repository) if card.gated else "",
        await board.read(_describe_next_step, card),
    )
    return "\n".join(filter(None, notes))


async def save_commits(services: Services, board: Board, card_id: str) -> None:
    """Store the commits of a completed checkout on the board. Later cards wait for that.

    The card is blocked instead if they cannot be read, or if a verifier has passed work that fails the tests.
    """
    for card in await board.read(BoardTx.select_cards, "id = $1", card_id):
        if not (stored := await board.read(checkouts.get, card.id)):
            return
        folder = services.get(BoardService).folders.workspaces(card.board) / card.id
        had_later_steps = await board.read(_hands_over, card)
        try:
            checkout = await _open(services, Repository.load(services, card.repo or ""), card, stored.profile, folder)
            commits = await checkout.save(stored.base_commit, _subject(card))
            was_passed = await board.read(_was_passed_by_worker, card)
            needs_test = was_passed and checkout.repo.test
            if needs_test and not await _test_unless_cancelled(board, checkout, card, had_later_steps):
                await board.write(checkouts.discard_commits, card)  # untested, so they must not be pushed
                return
        except UserError as error:
            if is_host_fault(error):
                raise
            await board.write(rules.refuse_commits, card.id, services.secrets.mask(str(error)))
        else:
            await board.write(_record_saved, card.id, commits)


async def block_stranded_cards(services: Services, board: Board) -> None:
    """Block the finished cards whose commits are on a machine that has been silent for as long as a lease lasts.

    Otherwise the cards that wait for those commits would never start, and nobody would be told.
    """
    boards = services.get(BoardService)

    async def find(tx: BoardTx) -> dict[str, str]:
        since = tx.sql.now - boards.lease_seconds
        present = {boards.machine, *await machines.list_seen_since(tx.sql, since)}
        unsaved = await checkouts.machines_with_unsaved(tx, completed_before=since)
        return {card_id: machine for card_id, machine in unsaved.items() if machine not in present}

    async def block(tx: BoardTx) -> None:
        for card_id, machine in (await find(tx)).items():
            await rules.refuse_commits(tx, card_id, _STRANDED.format(machine=machine, card=card_id))

    if not boards.is_shared:
        return
    if await board.read(find):
        await board.write(block)


async def _test_unless_cancelled(board: Board, checkout: Checkout, card: Card, had_later_steps: bool) -> bool:
    """Run the repository's `test`. Kill it and return False if the work that waits for it is cancelled meanwhile."""
    tasks = Tasks()

    async def is_cancelled(tx: BoardTx) -> bool:
        if await _hands_over(tx, card):
            return False
        return had_later_steps or not await tx.select_cards("id = $1 AND status != 'archived'", card.id)

    async def wait_until_cancelled() -> None:
        async with board.store.subscribe() as changed:
            while not await board.read(is_cancelled):
                await changed.wait()
                changed.clear()

    test = asyncio.create_task(checkout.test(card.id))
    try:
        await asyncio.wait(
            [test, tasks.start(retry_storage(wait_until_cancelled))], return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        test.cancel()
        await asyncio.gather(asyncio.wait([test]), tasks.cancel())
    if test.cancelled():
        return False
    test.result()  # raises if the tests failed
    return True


async def _open(services: Services, repository: Repository, card: Card, profile: str, folder: Path) -> Checkout:
    worker = services.profiles.get(profile)
    return await Checkout.open(services, repository.settings, worker, card.caller, card.readers, folder)


def _subject(card: Card) -> str:
    return truncate_line(card.title, MAX_SUBJECT_LENGTH)


def _describe_tests(repository: Repository) -> str:
    command = repository.settings.test
    return _TESTS_ARE_RUN.format(command=quoted(command)) if command else _RUN_TESTS


async def _was_passed_by_worker(tx: BoardTx, card: Card) -> bool:
    """Whether a verifier's own verdict completed this card. A person who completes it overrules the tests too."""
    query = """
        SELECT 1 FROM attempts WHERE holder IS NOT NULL AND metadata IS NOT NULL
        AND id = (SELECT attempt FROM events WHERE card = $1 AND kind = $2 ORDER BY id DESC LIMIT 1)
    """
    return bool(card.gated and card.status == "done" and await tx.sql.all(query, card.id, EventKind.COMPLETED))


async def _parents_with_commits(tx: BoardTx, card: Card) -> list[Card]:
    """Return the finished parents whose commits the card builds on. The base already has those that were merged.

    A parent that a person completed has no checkout, so its own parents take its place.
    """
    owner, found, visited = Actor.owner_of(card, tx.actor.name), [], set()
    candidates = await links.parents(tx, card)
    while candidates:
        parent = candidates.pop(0)
        if parent.id in visited or not (parent.repo == card.repo and parent.completed_at and owner.may_see(parent)):
            continue
        visited.add(parent.id)
        stored, pull = await checkouts.get(tx, parent.id), await pull_requests.get(tx, parent)
        if stored is None:
            candidates += await links.parents(tx, parent)
        elif stored.head and not (pull and pull.has_ended):
            found.append(parent)
    return found


async def _hands_over(tx: BoardTx, card: Card) -> bool:
    """Whether a later step of the card's plan takes its commits, so that the plan ends in one pull request."""
    return any(step.is_open for step in await links.later_steps(tx, card))


async def _describe_next_step(tx: BoardTx, card: Card) -> str:
    if (pull := await pull_requests.get(tx, card)) and pull.url:
        return _UPDATED.format(url=pull.url)
    return _HANDED_OVER if await _hands_over(tx, card) else _PUBLISHED


async def _record_saved(tx: BoardTx, card_id: str, commits: Commits | None) -> None:
    for card in await tx.select_cards("id = $1 FOR UPDATE", card_id):
        head, pack = (commits.head, commits.pack) if commits else (None, None)
        if not await checkouts.save(tx, card, head, pack):
            return
        await tx.add_event(card, EventKind.COMMITS_SAVED, {"head": head})
        if head is None:
            await pull_requests.withdraw(tx, card)
        pull = await pull_requests.get(tx, card)
        if pull and pull.has_ended:
            if head not in (None, pull.pushed):
                await pull_requests.announce(tx, card, pull, News.NOT_PUSHED)
        elif pull or (head and not await _hands_over(tx, card)):
            await pull_requests.request(tx, card)
        elif not await _hands_over(tx, card):
            await tx.add_event(card, EventKind.PULL_REQUEST, {"action": News.NO_COMMITS})
