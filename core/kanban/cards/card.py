"""The types for a card and its history, and their `--json` form."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, Literal, get_args

from core.base.text import Phrase, plain_text
from core.kanban.cards.reasons import AWAITING_APPROVAL
from core.platforms.audience import Audience
from core.platforms.types import Caller, Role
from core.storage.dialect import Row

Status = Literal["triage", "todo", "scheduled", "ready", "running", "blocked", "review", "done", "archived"]
BlockKind = Literal["dependency", "needs_input", "capability", "transient"]
WorkspaceKind = Literal["scratch", "dir", "worktree"]
Json = dict[str, Any]

STATUSES: tuple[Status, ...] = get_args(Status)
STATUS_NAMES: dict[Status, Phrase] = {
    "triage": Phrase("triage"),
    "todo": Phrase("todo"),
    "scheduled": Phrase("scheduled"),
    "ready": Phrase("ready"),
    "running": Phrase("running"),
    "blocked": Phrase("blocked"),
    "review": Phrase("review"),
    "done": Phrase("done"),
    "archived": Phrase("archived"),
}
FINISHED = ("done", "archived")
QUEUED = ("ready", "review")
GUEST_SUFFIX = " (guest)"  # added to the author of a comment who may not change the card


class AttemptOutcome(StrEnum):
    """How an attempt ended. Attempts that were imported from Hermes may have other outcomes."""

    COMPLETED = "completed"
    BLOCKED = "blocked"
    SCHEDULED = "scheduled"
    RECLAIMED = "reclaimed"
    RATE_LIMITED = "rate_limited"
    STALE = "stale"
    SPAWN_FAILED = "spawn_failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    GAVE_UP = "gave_up"


class EventKind(StrEnum):
    """What happened to a card. Events that were imported from Hermes may have other kinds."""

    ARCHIVED = "archived"
    ASSIGNED = "assigned"
    ATTACHED = "attached"
    ATTACHMENT_REMOVED = "attachment_removed"
    BLOCKED = "blocked"
    BLOCK_LOOP_DETECTED = "block_loop_detected"
    CLAIMED = "claimed"
    COMMENTED = "commented"
    COMMITS_SAVED = "commits_saved"
    COMPLETED = "completed"
    CRASHED = "crashed"
    CREATED = "created"
    DECOMPOSED = "decomposed"
    DECOMPOSE_FAILED = "decompose_failed"
    DEPENDENCY_WAIT = "dependency_wait"
    EDITED = "edited"
    GAVE_UP = "gave_up"
    HEARTBEAT = "heartbeat"
    LINKED = "linked"
    PROMOTED = "promoted"
    PROMOTED_MANUAL = "promoted_manual"
    PROTOCOL_VIOLATION = "protocol_violation"
    PULL_REQUEST = "pull_request"
    RATE_LIMITED = "rate_limited"
    RECLAIMED = "reclaimed"
    SCHEDULED = "scheduled"
    SPAWNED = "spawned"
    SPAWN_FAILED = "spawn_failed"
    SPECIFIED = "specified"
    STALE = "stale"
    SUBSCRIBED = "subscribed"
    TIMED_OUT = "timed_out"
    UNBLOCKED = "unblocked"
    UNLINKED = "unlinked"
    WORKER_SAID = "worker_said"


@dataclass(slots=True)
class Card:
    """A row of the `cards` table, whose columns are explained in the schema. Change it only with `BoardTx.update`."""

    id: str
    title: str
    body: str | None
    assignee: str | None
    status: Status
    priority: int
    tenant: str | None
    workspace_kind: WorkspaceKind
    workspace_path: str | None
    branch_name: str | None
    project_id: str | None
    created_by: str | None
    created_at: int
    started_at: int | None
    completed_at: int | None
    result: str | None
    skills: str
    max_retries: int | None
    session_id: str | None
    workflow_template_id: str | None
    current_step_key: str | None
    repo: str | None
    seq: int  # this field and those after it are not part of the JSON
    board: str
    model_override: str | None
    max_runtime: int | None
    goal_turns: int | None
    owner: str
    role: str
    chat: str
    audience: str  # an `Audience.key`
    plan: str | None
    gated: bool
    since: int
    attempt: int | None
    failures: int
    violations: int
    plannings: int
    reason: str | None
    block_cause: str | None
    gave_up: bool
    held: bool
    forced: bool
    not_before: float | None
    has_unread_reply: bool

    @property
    def is_open(self) -> bool:
        return self.status not in FINISHED

    @property
    def readers(self) -> Audience:
        return Audience.from_key(self.audience)

    @property
    def awaits_approval(self) -> bool:
        return self.status == "running" and self.reason == plain_text(AWAITING_APPROVAL)

    @property
    def plan_id(self) -> str:
        """The id of the card that leads its plan. A card outside any plan leads a plan of its own."""
        return self.plan or self.id

    @property
    def caller(self) -> Caller:
        """The card's owner, whose rights its worker has."""
        return Caller(self.owner, self.created_by or "user", Role(self.role))

    def json(self) -> Json:
        return {name: getattr(self, name) for name in _JSON_FIELDS} | {"skills": json.loads(self.skills)}


_FIELD_NAMES = [field.name for field in fields(Card)]
_JSON_FIELDS = _FIELD_NAMES[: _FIELD_NAMES.index("seq")]
COLUMNS = ", ".join(_FIELD_NAMES)


def encode_json(value: Json | None) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def decode_json(column: str | None) -> Any:
    return json.loads(column) if column else None


def attempt_json(row: Row) -> Json:
    status = {None: "running", AttemptOutcome.COMPLETED: "done"}.get(row["outcome"], row["outcome"])
    keys = ("id", "profile", "step_key", "outcome", "summary", "error", "worker_pid", "started_at", "ended_at")
    return {key: row[key] for key in keys} | {"status": status, "metadata": decode_json(row["metadata"])}


def event_json(row: Row) -> Json:
    return {
        "id": row["id"],
        "task_id": row["card"],
        "kind": row["kind"],
        "payload": decode_json(row["payload"]),
        "created_at": row["created_at"],
        "run_id": row["attempt"],
    }


def scratch_workspace(card: Card) -> str | None:
    """Return the folder that Talaria made for a card. A folder that an admin named is not the card's to pass on."""
    return card.workspace_path if card.workspace_kind == "scratch" else None
