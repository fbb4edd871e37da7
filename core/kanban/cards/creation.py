"""Validates and creates cards."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from core.base.durations import DAY
from core.base.errors import UsageError, UserError
from core.base.files import expand_user
from core.kanban.cards import subscriptions
from core.kanban.cards.card import COLUMNS, Card, EventKind, Status, WorkspaceKind
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import BoardTx
from core.platforms.types import Caller
from core.storage.dialect import fetch_value, insert

MAX_INTEGER = 2**31 - 1
DEFAULT_GOAL_TURNS = 20
MAX_PARENTS = 200
MAX_CARDS_PER_DAY = 500
MAX_NAME_LENGTH = 200  # PostgreSQL cannot index a row of over 2,700 bytes
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": DAY}


@dataclass(frozen=True)
class CardWorkspace:
    """Where a card's worker works: a scratch folder, a given folder or a git worktree."""

    kind: WorkspaceKind = "scratch"
    path: str | None = None
    branch: str | None = None

    @classmethod
    def parse(cls, text: str, branch: str | None = None) -> "CardWorkspace":
        kind, colon, path = (part.strip() for part in text.partition(":"))
        if (kind, bool(colon)) not in (("scratch", False), ("dir", True), ("worktree", False), ("worktree", True)):
            raise UsageError("A workspace must be scratch, dir:PATH, worktree or worktree:PATH, not {text}.", text=text)
        if branch is not None and kind != "worktree":
            raise UsageError("--branch needs a worktree workspace.")
        if branch is not None and not re.fullmatch(r"[^\s-]\S*", branch):
            raise UsageError("A branch name cannot be empty, contain spaces or start with a dash.")
        return cls(kind, absolute_path(path) if colon else None, branch)  # type: ignore[arg-type]

    @classmethod
    def inherited_from(cls, card: Card) -> "CardWorkspace":
        """Return the workspace for a card that continues this card's work."""
        return cls() if card.workspace_kind == "scratch" else cls(card.workspace_kind, card.workspace_path)


@dataclass(frozen=True)
class NewCard:
    """The fields of a card that is about to be created."""

    title: str
    body: str | None = None
    assignee: str | None = None
    parents: Sequence[str] = ()
    tenant: str | None = None
    priority: int = 0
    status: Status | None = None  # None: ready, or todo while a parent is open
    workspace: CardWorkspace = CardWorkspace()
    repo: str | None = None  # whoever sets it checks that the actor may use it
    skills: Sequence[str] = ()
    max_runtime: int | None = None
    max_retries: int | None = None
    goal_turns: int | None = None
    project: str | None = None
    key: str | None = None  # the idempotency key: an existing card with it is returned instead
    must_be_new: bool = False  # an existing card with the key is an error instead
    session: str | None = None
    plan: str | None = None
    gated: bool = False
    held: bool = False


def initial_status(*, blocked: bool, triage: bool) -> Status | None:
    """Return the `NewCard.status` for these options."""
    if blocked:
        return "blocked"
    return "triage" if triage else None


def absolute_path(path: str) -> str:
    expanded = expand_user(path)
    if not expanded.is_absolute():
        raise UsageError("A workspace needs an absolute path, not “{path}”.", path=path)
    return str(expanded)


def parse_duration(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,10}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())):
        raise UsageError("A duration looks like 300, 90s, 30m, 2h or 1d, not {text}.", text=text)
    return int(float(match[1]) * _UNIT_SECONDS[match[2]])


def profile_name(text: str | None) -> str | None:
    """Normalize an assignee. Return None for the words that mean nobody."""
    name = (text or "").strip().removeprefix("@").lower()
    return None if name in ("", "none", "null", "-") else name


def check_range(name: str, value: int | None, minimum: int = 1) -> None:
    if value is not None and not minimum <= value <= MAX_INTEGER:
        raise UsageError(
            "{name} must be between {minimum} and {maximum}.", name=name, minimum=minimum, maximum=MAX_INTEGER
        )


async def find_by_key(tx: BoardTx, new_card: NewCard) -> Card | None:
    """Return the actor's unarchived card with the same idempotency key. The key is locked until the commit."""
    if not (key := new_card.key):
        return None
    await tx.sql.lock(f"key:{key}")
    found = await tx.select_cards("idempotency_key = $1 ORDER BY seq DESC", key)
    # Admins share their keys. A member's card must never be returned for an admin's key.
    caller = tx.actor.caller
    mine = (
        card
        for card in found
        if card.board == tx.board and (card.owner == caller.id or (caller.is_admin and card.caller.is_admin))
    )
    existing = next((card for card in mine if card.status != "archived" and tx.actor.may_see(card)), None)
    if existing and new_card.must_be_new:
        raise UserError("{card} was already made with that key, so nothing was changed.", card=existing.id)
    return existing


async def create(tx: BoardTx, new_card: NewCard, subscriber: Subscriber | None = None) -> Card:
    """Create a card and link it to its parents, or return the existing card that has its idempotency key."""
    _validate(tx, new_card)
    if existing := await find_by_key(tx, new_card):
        return existing
    await _check_daily_limit(tx, new_card)
    parents = [await tx.get(parent, lock=True) for parent in dict.fromkeys(new_card.parents)]
    card = await _insert(tx, new_card, new_card.status or ("todo" if any(p.is_open for p in parents) else "ready"))
    for parent in parents:
        await insert(tx.sql, "links", parent=parent.id, child=card.id)
    if subscriber:
        await subscriptions.add(tx, card, subscriber)
    payload = {"assignee": card.assignee, "status": card.status, "tenant": card.tenant}
    await tx.add_event(card, EventKind.CREATED, payload | {"parents": [parent.id for parent in parents]})
    return card


def check_parents(count: int) -> None:
    if count > MAX_PARENTS:
        raise UserError("A card can depend on at most {limit} other cards.", limit=MAX_PARENTS)


def check_names(*names: str | None) -> None:
    if any(len(name or "") > MAX_NAME_LENGTH for name in names):
        raise UsageError("An assignee, tenant or key can have at most {count} characters.", count=MAX_NAME_LENGTH)


def check_workspace(kind: WorkspaceKind, owner: Caller) -> None:
    if kind != "scratch" and not owner.is_admin:
        raise UserError("Only an admin can give a card a folder or a worktree.")


async def _check_daily_limit(tx: BoardTx, new_card: NewCard) -> None:
    """Limit the cards that members and agents create.

    Each card has its own budget, so without a limit, agents that create cards for other agents could spend without end.
    """
    caller = tx.actor.caller
    if caller.is_admin and not new_card.session:
        return
    query = """
        SELECT count(*) FROM cards WHERE (role = 'member' OR session_id IS NOT NULL) AND owner = $1 AND created_at > $2
    """
    created_today = await fetch_value(tx.sql, query, caller.id, tx.now - _UNIT_SECONDS["d"])
    if created_today >= MAX_CARDS_PER_DAY:
        raise UserError("That would exceed the limit of {limit} cards per person in 24 hours.", limit=MAX_CARDS_PER_DAY)


def _validate(tx: BoardTx, new_card: NewCard) -> None:
    if not new_card.title.strip():
        raise UserError("A card needs a title.")
    check_workspace(new_card.workspace.kind, tx.actor.caller)
    if new_card.repo and new_card.workspace.kind != "scratch":
        raise UsageError("A card on a repository gets a checkout of its own, so it cannot have another workspace.")
    check_names(new_card.assignee, new_card.tenant, new_card.key)
    check_parents(len(new_card.parents))
    check_range("--priority", new_card.priority, -MAX_INTEGER)
    check_range("--max-retries", new_card.max_retries)
    check_range("--max-runtime", new_card.max_runtime)
    check_range("--goal-max-turns", new_card.goal_turns)


async def _insert(tx: BoardTx, new_card: NewCard, status: Status) -> Card:
    actor = tx.actor
    values = {
        "board": tx.board,
        "title": new_card.title.strip(),
        "body": new_card.body,
        "assignee": profile_name(new_card.assignee),
        "status": status,
        "priority": new_card.priority,
        "tenant": new_card.tenant or None,
        "workspace_kind": new_card.workspace.kind,
        "workspace_path": new_card.workspace.path,
        "branch_name": new_card.workspace.branch,
        "repo": new_card.repo,
        "project_id": new_card.project,
        "created_by": actor.name,
        "created_at": tx.now,
        "since": tx.now,
        "skills": json.dumps(list(dict.fromkeys(filter(None, map(str.strip, new_card.skills))))),
        "max_retries": new_card.max_retries,
        "session_id": new_card.session,
        "idempotency_key": new_card.key or None,
        "max_runtime": new_card.max_runtime,
        "goal_turns": new_card.goal_turns,
        "owner": actor.caller.id,
        "role": actor.caller.role.value,
        "chat": actor.chat,
        "audience": actor.audience.key,
        "plan": new_card.plan,
        "gated": new_card.gated,
        "held": new_card.held,
    }
    on_conflict = f"ON CONFLICT (id) DO NOTHING RETURNING {COLUMNS}"
    while True:  # ids are short enough to collide on a large board, so retry with another
        if rows := await insert(tx.sql, "cards", on_conflict, id=f"t_{os.urandom(4).hex()}", **values):
            return Card(*rows[0])
