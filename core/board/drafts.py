"""Making cards."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from core.board import subscriptions
from core.board.cards import COLUMNS, Card, EventKind, Status, WorkspaceKind
from core.board.desk import Desk
from core.board.subscriptions import Follower
from core.chat.vocabulary import Caller
from core.files import expanded
from core.refusal import Misuse, Refusal
from core.storage.portable import first, insert

LARGEST_NUMBER = 2**31 - 1
GOAL_TURNS = 20
MOST_PARENTS = 200
MOST_IN_A_DAY = 500
LONGEST_NAME = 200  # PostgreSQL cannot index a row of over 2,700 bytes
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Workspace:
    kind: WorkspaceKind = "scratch"
    path: str | None = None
    branch: str | None = None

    @classmethod
    def parse(cls, text: str, branch: str | None = None) -> "Workspace":
        kind, colon, path = (part.strip() for part in text.partition(":"))
        if (kind, bool(colon)) not in (("scratch", False), ("dir", True), ("worktree", False), ("worktree", True)):
            raise Misuse("A workspace must be scratch, dir:PATH, worktree or worktree:PATH, not {text}.", text=text)
        if branch is not None and kind != "worktree":
            raise Misuse("--branch needs a worktree workspace.")
        if branch is not None and not re.fullmatch(r"[^\s-]\S*", branch):
            raise Misuse("A branch name cannot be empty, contain spaces or start with a dash.")
        return cls(kind, absolute(path) if colon else None, branch)  # type: ignore[arg-type]

    @classmethod
    def after(cls, card: Card) -> "Workspace":
        """For a card that carries on another's work."""
        return cls() if card.workspace_kind == "scratch" else cls(card.workspace_kind, card.workspace_path)


@dataclass(frozen=True)
class Draft:
    title: str
    body: str | None = None
    assignee: str | None = None
    parents: Sequence[str] = ()
    tenant: str | None = None
    priority: int = 0
    status: Status | None = None  # None: ready, or todo while a parent is open
    workspace: Workspace = Workspace()
    skills: Sequence[str] = ()
    max_runtime: int | None = None
    max_retries: int | None = None
    goal_turns: int | None = None
    project: str | None = None
    key: str | None = None  # a card that has it already is returned instead
    session: str | None = None
    plan: str | None = None
    gated: bool = False
    held: bool = False


def absolute(path: str) -> str:
    if not (whole := expanded(path)).is_absolute():
        raise Misuse("A workspace needs an absolute path, not “{path}”.", path=path)
    return str(whole)


def seconds(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,10}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())):
        raise Misuse("A duration looks like 300, 90s, 30m, 2h or 1d, not {text}.", text=text)
    return int(float(match[1]) * _SECONDS[match[2]])


def profile_name(text: str | None) -> str | None:
    name = (text or "").strip().removeprefix("@").lower()
    return None if name in ("", "none", "null", "-") else name


def check_range(name: str, value: int | None, least: int = 1) -> None:
    if value is not None and not least <= value <= LARGEST_NUMBER:
        raise Misuse(
            "{name} must be between {minimum} and {maximum}.", name=name, minimum=least, maximum=LARGEST_NUMBER
        )


async def with_key(desk: Desk, key: str | None) -> Card | None:
    if not key:
        return None
    await desk.tx.lock(f"key:{key}")
    found = await desk.cards("idempotency_key = $1 ORDER BY seq DESC", key)
    caller = desk.actor.caller  # the admins share their keys, and a member's card must not pass for one of theirs
    mine = (
        card
        for card in found
        if card.board == desk.board and (card.owner == caller.id or (caller.is_admin and card.caller.is_admin))
    )
    return next((card for card in mine if card.status != "archived"), None)


async def create(desk: Desk, draft: Draft, follower: Follower | None = None) -> Card:
    _check(desk, draft)
    if existing := await with_key(desk, draft.key):
        return existing
    await _check_allowance(desk, draft)
    parents = [await desk.see(parent, lock=True) for parent in dict.fromkeys(draft.parents)]
    card = await _insert(desk, draft, draft.status or ("todo" if any(p.is_open for p in parents) else "ready"))
    for parent in parents:
        await insert(desk.tx, "links", parent=parent.id, child=card.id)
    if follower:
        await subscriptions.add(desk, card, follower)
    facts = {"assignee": card.assignee, "status": card.status, "tenant": card.tenant}
    await desk.note(card, EventKind.CREATED, facts | {"parents": [parent.id for parent in parents]})
    return card


def check_parents(count: int) -> None:
    if count > MOST_PARENTS:
        raise Refusal("A card can depend on at most {limit} other cards.", limit=MOST_PARENTS)


def check_names(*names: str | None) -> None:
    if any(len(name or "") > LONGEST_NAME for name in names):
        raise Misuse("An assignee, tenant or key can have at most {count} characters.", count=LONGEST_NAME)


def check_workspace(kind: WorkspaceKind, owner: Caller) -> None:
    if kind != "scratch" and not owner.is_admin:
        raise Refusal("Only an admin can give a card a folder or a worktree.")


async def _check_allowance(desk: Desk, draft: Draft) -> None:
    """Each card has a budget of its own, so agents that make cards for more agents must run out of cards."""
    caller = desk.actor.caller
    if caller.is_admin and not draft.session:
        return
    query = "SELECT count(*) FROM cards WHERE (role = 'member' OR session_id IS NOT NULL) AND owner = $1"
    if await first(desk.tx, f"{query} AND created_at > $2", caller.id, desk.now - _SECONDS["d"]) >= MOST_IN_A_DAY:
        raise Refusal("That would exceed the limit of {limit} cards per person in 24 hours.", limit=MOST_IN_A_DAY)


def _check(desk: Desk, draft: Draft) -> None:
    if not draft.title.strip():
        raise Refusal("A card needs a title.")
    check_workspace(draft.workspace.kind, desk.actor.caller)
    check_names(draft.assignee, draft.tenant, draft.key)
    check_parents(len(draft.parents))
    check_range("--priority", draft.priority, -LARGEST_NUMBER)
    check_range("--max-retries", draft.max_retries)
    check_range("--max-runtime", draft.max_runtime)
    check_range("--goal-max-turns", draft.goal_turns)


async def _insert(desk: Desk, draft: Draft, status: Status) -> Card:
    actor = desk.actor
    values = {
        "board": desk.board,
        "title": draft.title.strip(),
        "body": draft.body,
        "assignee": profile_name(draft.assignee),
        "status": status,
        "priority": draft.priority,
        "tenant": draft.tenant or None,
        "workspace_kind": draft.workspace.kind,
        "workspace_path": draft.workspace.path,
        "branch_name": draft.workspace.branch,
        "project_id": draft.project,
        "created_by": actor.name,
        "created_at": desk.now,
        "since": desk.now,
        "skills": json.dumps(list(dict.fromkeys(filter(None, map(str.strip, draft.skills))))),
        "max_retries": draft.max_retries,
        "session_id": draft.session,
        "idempotency_key": draft.key or None,
        "max_runtime": draft.max_runtime,
        "goal_turns": draft.goal_turns,
        "owner": actor.caller.id,
        "role": actor.caller.role.value,
        "chat": actor.chat,
        "direct": actor.direct,
        "plan": draft.plan,
        "gated": draft.gated,
        "held": draft.held,
    }
    ending = f"ON CONFLICT (id) DO NOTHING RETURNING {COLUMNS}"
    while True:  # ids are short enough to collide on a large board
        for row in await insert(desk.tx, "cards", ending, id=f"t_{os.urandom(4).hex()}", **values):
            return Card(*row)
