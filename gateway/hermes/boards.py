"""Boards. Hermes has a database for each, and Talaria one for all."""

import json
import re
import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from core.board import attachments
from core.board.cards import DEFAULT_BOARD, STATUSES
from core.board.drafts import GOAL_TURNS
from core.board.folders import Folders
from core.board.swarm import BLACKBOARD
from core.storage.portable import Store, Tx, assignments, first, insert
from core.text import Phrase, Text
from gateway.hermes import files
from gateway.hermes.move import (
    CHANGED_HERE,
    Marks,
    Move,
    Record,
    Verdict,
    decoded,
    judge,
    recall_all,
    remember,
    rows_of,
)
from gateway.hermes.origins import address_of

_AS_THEY_ARE = (
    *("title", "body", "assignee", "tenant", "workspace_path", "branch_name", "project_id", "created_by", "created_at"),
    *("started_at", "completed_at", "result", "max_retries", "session_id", "workflow_template_id", "current_step_key"),
    *("idempotency_key", "model_override"),
)
_NUMBERED = {
    "attempts": "task_runs",
    "comments": "task_comments",
    "events": "task_events",
    "attachments": "task_attachments",
}
_ID = re.compile(r"[\w-]{1,64}")  # it names a folder
_PARKING = ("blocked", "scheduled", "gave_up", "block_loop_detected", "dependency_wait")


async def bring(move: Move, store: Store, *, is_postgres: bool) -> None:
    theirs = Folders(move.source)
    others = sorted(path.parent.name for path in move.source.glob("kanban/boards/*/kanban.db"))
    for slug in dict.fromkeys([DEFAULT_BOARD, *others]):
        folder = theirs.of(slug).relative_to(move.source)
        name = Path("kanban.db") if slug == DEFAULT_BOARD else folder / "kanban.db"
        if not (move.source / name).exists():
            continue
        facts = move.read_json(f"kanban/boards/{slug}/board.json")
        earlier = await move.services.db.read(lambda tx: (recall_all(tx, "card"), recall_all(tx, "board")))
        with move.database(name) as source:
            board = _Board(move, source, slug, facts, *earlier, is_postgres)
            result = await store.write(board.write)
        await move.services.db.write(partial(remember, kind="card", marks=result.marks))
        await move.services.db.write(partial(remember, kind="board", marks={slug: Marks("", "")}))
        move.report.brought.update(cards=len(result.marks), boards=int(slug not in earlier[1]))
        move.report.left.extend(result.left)
        for part in ("workspaces", "logs"):
            await files.place(move, files.tree(move, folder / part))
    if theirs.current in others:
        await files.place(move, [("kanban/current", f"{theirs.current}\n".encode())])
    for removed in sorted(move.source.glob("kanban/boards/_archived/*")):
        move.leave(removed.relative_to(move.source), Phrase("That board was removed in Hermes."))


@dataclass
class _Result:
    marks: dict[str, Marks] = field(default_factory=dict)
    left: list[tuple[str, Text]] = field(default_factory=list)


@dataclass
class _Board:
    """`write` may be run again after a deadlock, so it changes nothing but its transaction."""

    move: Move
    source: sqlite3.Connection
    slug: str
    facts: Record
    known_cards: dict[str, Marks]
    known_boards: dict[str, Marks]
    is_postgres: bool

    async def write(self, tx: Tx) -> _Result:
        result = _Result()
        if self.slug not in self.known_boards:
            await self._write_board(tx)
        elif not await first(tx, "SELECT 1 FROM boards WHERE slug = $1", self.slug):
            return _Result(left=[(f"board {self.slug}", CHANGED_HERE)])
        for table in _NUMBERED:
            await tx.freeze(table)
        cards = await self._write_cards(tx, result)
        shifts = {table: await self._shift(tx, table, cards) for table in _NUMBERED}
        await self._write_history(tx, cards, shifts)
        await self._write_attachments(tx, cards, shifts["attachments"], result)
        await self._write_ties(tx, cards, shifts["events"])
        for table in _NUMBERED if self.is_postgres else ():
            sequence = f"pg_get_serial_sequence('{table}', 'id')"
            await tx.all(f"SELECT setval({sequence}, greatest(max(id), nextval({sequence}))) FROM {table}")
        result.marks = {card: Marks(theirs, await _mark(tx, card) or "") for card, theirs in cards.items()}
        tx.news = bool(cards)
        return result

    async def _write_board(self, tx: Tx) -> None:
        words = {key: str(self.facts.get(key) or "") for key in ("description", "icon", "color")}
        values = words | {key: self.facts.get(key) for key in ("default_workdir", "created_at")}
        values |= {"name": self.facts.get("name") or self.slug.title(), "archived": bool(self.facts.get("archived"))}
        await insert(tx, "boards", "ON CONFLICT DO NOTHING", slug=self.slug, **values)
        if self.slug == DEFAULT_BOARD and self.facts:
            query = f"UPDATE boards SET {assignments(values)} WHERE slug = $1 AND name = 'Default'"
            await tx.run(f"{query} AND default_workdir IS NULL", self.slug, *values.values())

    async def _write_cards(self, tx: Tx, result: _Result) -> dict[str, str]:
        """Those that were written, each with its mark in Hermes."""
        written, extras = {}, self._extras()
        for task in rows_of(self.source, "tasks"):
            card, extra = task["id"], extras[task["id"]]
            theirs, ours = f"{self.slug} {task['status']} {extra.pop('last_event', 0)}", await _mark(tx, card)
            verdict = judge(self.known_cards.get(card), theirs, ours)
            if verdict is Verdict.KEEP_OURS or (
                ours and verdict is Verdict.BRING and not ours.startswith(f"{self.slug} ")
            ):
                result.left.append((f"card {card}", CHANGED_HERE))
            elif task["status"] not in STATUSES or not _ID.fullmatch(card):
                result.left.append((f"card {card}", Phrase("Its id or its status is not valid.")))
            elif verdict is Verdict.BRING:
                values = self._card(task, extra)
                if ours:
                    await _clear(tx, card)
                    await tx.run(f"UPDATE cards SET {assignments(values)} WHERE id = $1", card, *values.values())
                else:
                    await insert(tx, "cards", id=card, board=self.slug, **values)
                written[card] = theirs
                self.move.progress(Phrase("Board {slug}: {count} cards…", slug=self.slug, count=len(written)))
        return written

    def _extras(self) -> defaultdict[str, Record]:
        """What Talaria keeps on a card, and Hermes only in its events, comments and subscriptions."""
        extras = defaultdict[str, Record](dict)
        for event in rows_of(self.source, "task_events"):
            extra = extras[event["task_id"]]
            extra |= {"last_event": event["id"], "since": event["created_at"]}
            if event["kind"] in _PARKING:
                extra |= {"parked_by": event["kind"], "reason": (decoded(event["payload"]) or {}).get("reason")}
        for comment in rows_of(self.source, "task_comments"):
            note = decoded(comment["body"].removeprefix(BLACKBOARD)) if comment["body"].startswith(BLACKBOARD) else None
            if (
                isinstance(note, dict)
                and note.get("key") == "topology"
                and isinstance(swarm := note.get("value"), dict)
            ):
                for step in (*swarm.get("worker_ids", ()), swarm.get("verifier_id"), swarm.get("synthesizer_id")):
                    extras[str(step)] |= {"plan": comment["task_id"], "gated": step == swarm.get("verifier_id")}
        for follower in rows_of(self.source, "kanban_notify_subs"):
            to, extra = address_of(follower), extras[follower["task_id"]]
            extra.setdefault("chat", f"{to.platform}:{to.chat}")
            extra["direct"] = extra.get("direct", True) and to.direct
        return extras

    def _card(self, task: Record, extra: Record) -> Record:
        status = "ready" if task["status"] == "running" else task["status"]
        parked_by = extra.get("parked_by") if status in ("blocked", "scheduled", "triage") else None
        error = task.get("last_failure_error") or task.get("last_spawn_error")
        values = {name: task.get(name) for name in _AS_THEY_ARE} | {
            "status": status,
            "priority": task.get("priority") or 0,
            "workspace_kind": task.get("workspace_kind") or "scratch",
            "skills": json.dumps(decoded(task.get("skills")) or []),
            "max_runtime": task.get("max_runtime_seconds"),
            "goal_turns": (task.get("goal_max_turns") or GOAL_TURNS) if task.get("goal_mode") else None,
            "since": task["completed_at"] or extra.get("since") or task["created_at"],
            "failures": task.get("consecutive_failures") or task.get("spawn_failures") or 0,
            "reason": (parked_by and extra["reason"]) or error,
            "block_cause": task.get("block_kind"),
            "gave_up": status == "blocked" and parked_by == "gave_up",
            "held": status == "triage" and parked_by == "block_loop_detected",
        }
        if values["workspace_kind"] == "scratch" and values["workspace_path"]:
            values["workspace_path"] = str(Folders(self.move.home.root).workspaces(self.slug) / task["id"])
        defaults = {"plan": None, "gated": False, "chat": "", "direct": True}
        return values | {key: extra.get(key, default) for key, default in defaults.items()}

    def _rows(self, table: str, cards: dict[str, str]) -> "filter[Record]":
        return filter(lambda row: row["task_id"] in cards, rows_of(self.source, table))

    async def _shift(self, tx: Tx, table: str, cards: dict[str, str]) -> int:
        """What to add to Hermes's ids. Nothing, unless another board has them."""
        lowest = next(self._rows(_NUMBERED[table], cards), {"id": 1})["id"]
        return int(max(0, await first(tx, f"SELECT coalesce(max(id), 0) FROM {table}") + 1 - lowest))

    async def _write_history(self, tx: Tx, cards: dict[str, str], shifts: dict[str, int]) -> None:
        for run in self._rows("task_runs", cards):
            values = {key: run.get(key) for key in ("profile", "step_key", "summary", "error", "worker_pid")}
            values |= {"id": run["id"] + shifts["attempts"], "card": run["task_id"], "started_at": run["started_at"]}
            values |= {"metadata": _json(run["metadata"]), "heartbeat_at": run.get("last_heartbeat_at")}
            ending = {"outcome": run["outcome"] or run["status"], "ended_at": run["ended_at"]}
            if run["ended_at"] is None:
                ending = {"outcome": "reclaimed", "ended_at": int(tx.now), "worker_pid": None}
            await insert(tx, "attempts", **values | ending)
        for comment in self._rows("task_comments", cards):
            values = {key: comment[key] for key in ("author", "body", "created_at")}
            await insert(tx, "comments", id=comment["id"] + shifts["comments"], card=comment["task_id"], **values)
        for event in self._rows("task_events", cards):
            values = {"kind": event["kind"], "payload": _json(event["payload"]), "created_at": event["created_at"]}
            values["attempt"] = event.get("run_id") and event["run_id"] + shifts["attempts"]
            await insert(tx, "events", id=event["id"] + shifts["events"], card=event["task_id"], **values)

    async def _write_attachments(self, tx: Tx, cards: dict[str, str], shift: int, result: _Result) -> None:
        for row in self._rows("task_attachments", cards):
            name = Path(row["stored_path"]).name
            path = Folders(self.move.source).attachments(self.slug, row["task_id"]) / name
            if not path.is_file() or path.stat().st_size > attachments.LARGEST:
                result.left.append((str(path), Phrase("That attachment is missing, or larger than 25 MiB.")))
                continue
            values = {key: row[key] for key in ("content_type", "uploaded_by", "created_at")}
            values |= {"id": row["id"] + shift, "card": row["task_id"], "filename": name, "size": path.stat().st_size}
            await insert(tx, "attachments", "ON CONFLICT DO NOTHING RETURNING id", content=path.read_bytes(), **values)

    async def _write_ties(self, tx: Tx, cards: dict[str, str], shift: int) -> None:
        query = "INSERT INTO links SELECT id, $2 FROM cards WHERE id = $1 AND board = $3 ON CONFLICT DO NOTHING"
        for link in rows_of(self.source, "task_links"):
            if link["child_id"] in cards:
                await tx.run(query, link["parent_id"], link["child_id"], self.slug)
        for row in self._rows("kanban_notify_subs", cards):
            to = address_of(row)
            values = {key: row.get(key) for key in ("user_id", "notifier_profile", "created_at")}
            values |= {"platform": to.platform, "chat": to.chat, "thread": to.thread, "direct": to.direct}
            values["last_event_id"] = row["last_event_id"] and row["last_event_id"] + shift
            await insert(tx, "subscriptions", "ON CONFLICT DO NOTHING", card=row["task_id"], **values)


async def _mark(tx: Tx, card: str) -> str | None:
    query = "SELECT board, status, (SELECT max(id) FROM events WHERE card = $1) FROM cards WHERE id = $1"
    return next((" ".join(map(str, row)) for row in await tx.all(query, card)), None)


async def _clear(tx: Tx, card: str) -> None:
    for table in _NUMBERED:
        await tx.run(f"DELETE FROM {table} WHERE card = $1", card)
    await tx.run("DELETE FROM subscriptions WHERE card = $1", card)
    await tx.run("DELETE FROM links WHERE child = $1", card)


def _json(column: str | None) -> str | None:
    return None if decoded(column) is None else column
