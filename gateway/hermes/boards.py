"""Imports kanban boards. Hermes has one database for each board, and Talaria one for all of them."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from core.base.text import Phrase, Text
from core.kanban.cards import attachments
from core.kanban.cards.card import STATUSES
from core.kanban.cards.creation import DEFAULT_GOAL_TURNS
from core.kanban.folders import DEFAULT_BOARD, BoardFolders
from core.kanban.swarm import BLACKBOARD_PREFIX
from core.platforms.audience import TERMINAL, Audience
from core.platforms.types import OPERATOR
from core.storage.dialect import AsyncTx, SqlStore, assignments_sql, fetch_value, insert
from gateway.hermes import files
from gateway.hermes.migration import (
    CHANGED_HERE,
    Fingerprints,
    HermesRecord,
    ImportDecision,
    Migration,
    decide_import,
    decode_json,
    load_all_fingerprints,
    read_rows,
    save_fingerprints,
)
from gateway.hermes.origins import parse_address

_COPIED_COLUMNS = (
    "title",
    "body",
    "assignee",
    "tenant",
    "workspace_path",
    "branch_name",
    "project_id",
    "created_by",
    "created_at",
    "started_at",
    "completed_at",
    "result",
    "max_retries",
    "session_id",
    "workflow_template_id",
    "current_step_key",
    "idempotency_key",
    "model_override",
)
# The tables whose rows have numeric ids, with their names in Hermes.
_NUMBERED_TABLES = {
    "attempts": "task_runs",
    "comments": "task_comments",
    "events": "task_events",
    "attachments": "task_attachments",
}
_ID = re.compile(r"[\w-]{1,64}")  # it is used as a folder name
_BLOCKING_EVENTS = ("blocked", "scheduled", "gave_up", "block_loop_detected", "dependency_wait")


async def import_boards(migration: Migration, store: SqlStore, *, is_postgres: bool) -> None:
    """Import every board, with its cards, workspaces and logs."""
    hermes_folders = BoardFolders(migration.source)
    other_slugs = sorted(path.parent.name for path in migration.source.glob("kanban/boards/*/kanban.db"))
    for slug in dict.fromkeys([DEFAULT_BOARD, *other_slugs]):
        folder = hermes_folders.of(slug).relative_to(migration.source)
        name = Path("kanban.db") if slug == DEFAULT_BOARD else folder / "kanban.db"
        if not (migration.source / name).exists():
            continue
        metadata = migration.read_json(f"kanban/boards/{slug}/board.json")
        known_cards, known_boards = await migration.services.db.read(
            lambda tx: (load_all_fingerprints(tx, "card"), load_all_fingerprints(tx, "board"))
        )
        with migration.open_database(name) as source:
            importer = _BoardImporter(migration, source, slug, metadata, known_cards, known_boards, is_postgres)
            result = await store.write(importer.write)
        await migration.services.db.write(partial(save_fingerprints, kind="card", fingerprints=result.fingerprints))
        await migration.services.db.write(
            partial(save_fingerprints, kind="board", fingerprints={slug: Fingerprints("", "")})
        )
        migration.report.imported.update(cards=len(result.fingerprints), boards=int(slug not in known_boards))
        migration.report.skipped.extend(result.skipped)
        for part in ("workspaces", "logs"):
            await files.copy_files(migration, files.walk_folder(migration, folder / part))
    if hermes_folders.current in other_slugs:
        await files.copy_files(migration, [("kanban/current", f"{hermes_folders.current}\n".encode())])
    for removed in sorted(migration.source.glob("kanban/boards/_archived/*")):
        migration.report_skipped(removed.relative_to(migration.source), Phrase("That board was removed in Hermes."))


@dataclass
class _Result:
    fingerprints: dict[str, Fingerprints] = field(default_factory=dict)
    skipped: list[tuple[str, Text]] = field(default_factory=list)


@dataclass
class _BoardImporter:
    """Writes one board. `write` may be retried after a deadlock, so it changes nothing outside its transaction."""

    migration: Migration
    source: sqlite3.Connection
    slug: str
    metadata: HermesRecord
    known_cards: dict[str, Fingerprints]
    known_boards: dict[str, Fingerprints]
    is_postgres: bool

    async def write(self, tx: AsyncTx) -> _Result:
        result = _Result()
        if self.slug not in self.known_boards:
            await self._write_board(tx)
        elif not await fetch_value(tx, "SELECT 1 FROM boards WHERE slug = $1", self.slug):
            return _Result(skipped=[(f"board {self.slug}", CHANGED_HERE)])
        for table in _NUMBERED_TABLES:
            await tx.lock_table(table)
        cards = await self._write_cards(tx, result)
        offsets = {table: await self._id_offset(tx, table, cards) for table in _NUMBERED_TABLES}
        await self._write_history(tx, cards, offsets)
        await self._write_attachments(tx, cards, offsets["attachments"], result)
        await self._write_links_and_subscriptions(tx, cards, offsets["events"])
        if self.is_postgres:  # inserting explicit ids does not advance a sequence
            for table in _NUMBERED_TABLES:
                sequence = f"pg_get_serial_sequence('{table}', 'id')"
                await tx.all(f"SELECT setval({sequence}, greatest(max(id), nextval({sequence}))) FROM {table}")
        result.fingerprints = {
            card: Fingerprints(theirs, await _fingerprint(tx, card) or "") for card, theirs in cards.items()
        }
        tx.notify_on_commit = bool(cards)
        return result

    async def _write_board(self, tx: AsyncTx) -> None:
        labels = {key: str(self.metadata.get(key) or "") for key in ("description", "icon", "color")}
        values = labels | {key: self.metadata.get(key) for key in ("default_workdir", "created_at")}
        values |= {
            "name": self.metadata.get("name") or self.slug.title(),
            "archived": bool(self.metadata.get("archived")),
        }
        await insert(tx, "boards", "ON CONFLICT DO NOTHING", slug=self.slug, **values)
        if self.slug == DEFAULT_BOARD and self.metadata:
            # The default board always exists. It takes Hermes's metadata only if nobody has customized it here.
            query = f"UPDATE boards SET {assignments_sql(values)} WHERE slug = $1 AND name = 'Default'"
            await tx.run(f"{query} AND default_workdir IS NULL", self.slug, *values.values())

    async def _write_cards(self, tx: AsyncTx, result: _Result) -> dict[str, str]:
        """Write new and changed cards. Returns the Hermes fingerprint of each one that was written."""
        written, derived = {}, self._derived_columns()
        for task in read_rows(self.source, "tasks"):
            card, columns = task["id"], derived[task["id"]]
            theirs, ours = f"{self.slug} {task['status']} {columns.pop('last_event', 0)}", await _fingerprint(tx, card)
            decision = decide_import(self.known_cards.get(card), theirs, ours)
            is_on_other_board = ours is not None and not ours.startswith(f"{self.slug} ")
            if decision is ImportDecision.KEEP_OURS or (decision is ImportDecision.IMPORT and is_on_other_board):
                result.skipped.append((f"card {card}", CHANGED_HERE))
            elif task["status"] not in STATUSES or not _ID.fullmatch(card):
                result.skipped.append((f"card {card}", Phrase("Its id or its status is not valid.")))
            elif decision is ImportDecision.IMPORT:
                values = self._card_columns(task, columns)
                if ours:
                    await _delete_related_rows(tx, card)
                    await tx.run(f"UPDATE cards SET {assignments_sql(values)} WHERE id = $1", card, *values.values())
                else:
                    await insert(tx, "cards", id=card, board=self.slug, **values)
                written[card] = theirs
                self.migration.progress(Phrase("Board {slug}: {count} cards…", slug=self.slug, count=len(written)))
        return written

    def _derived_columns(self) -> defaultdict[str, HermesRecord]:
        """Derive the card columns that Hermes keeps only in its events, comments and subscriptions."""
        derived = defaultdict[str, HermesRecord](dict)
        for event in read_rows(self.source, "task_events"):
            columns = derived[event["task_id"]]
            columns |= {"last_event": event["id"], "since": event["created_at"]}
            if event["kind"] in _BLOCKING_EVENTS:
                columns |= {"blocked_by": event["kind"], "reason": (decode_json(event["payload"]) or {}).get("reason")}
        for comment in read_rows(self.source, "task_comments"):
            if not comment["body"].startswith(BLACKBOARD_PREFIX):
                continue
            note = decode_json(comment["body"].removeprefix(BLACKBOARD_PREFIX))
            if isinstance(note, dict) and note.get("key") == "topology" and isinstance(note.get("value"), dict):
                swarm = note["value"]
                for step in (*swarm.get("worker_ids", ()), swarm.get("verifier_id"), swarm.get("synthesizer_id")):
                    derived[str(step)] |= {"plan": comment["task_id"], "gated": step == swarm.get("verifier_id")}
        for subscription in read_rows(self.source, "kanban_notify_subs"):
            to, columns = parse_address(subscription), derived[subscription["task_id"]]
            columns.setdefault("chat", f"{to.platform}:{to.chat}")
            person = f"{to.platform}:{subscription['user_id']}" if subscription.get("user_id") else OPERATOR.id
            columns.setdefault("audience", Audience.of(to, person).key)
        return derived

    def _card_columns(self, task: HermesRecord, columns: HermesRecord) -> HermesRecord:
        status = "ready" if task["status"] == "running" else task["status"]
        blocked_by = columns.get("blocked_by") if status in ("blocked", "scheduled", "triage") else None
        error = task.get("last_failure_error") or task.get("last_spawn_error")
        values = {name: task.get(name) for name in _COPIED_COLUMNS} | {
            "status": status,
            "priority": task.get("priority") or 0,
            "workspace_kind": task.get("workspace_kind") or "scratch",
            "skills": json.dumps(decode_json(task.get("skills")) or []),
            "max_runtime": task.get("max_runtime_seconds"),
            "goal_turns": (task.get("goal_max_turns") or DEFAULT_GOAL_TURNS) if task.get("goal_mode") else None,
            "since": task["completed_at"] or columns.get("since") or task["created_at"],
            "failures": task.get("consecutive_failures") or task.get("spawn_failures") or 0,
            "reason": (columns["reason"] if blocked_by else None) or error,
            "block_cause": task.get("block_kind"),
            "gave_up": status == "blocked" and blocked_by == "gave_up",
            "held": status == "triage" and blocked_by == "block_loop_detected",
        }
        if values["workspace_kind"] == "scratch" and values["workspace_path"]:
            values["workspace_path"] = str(BoardFolders(self.migration.home.root).workspaces(self.slug) / task["id"])
        defaults = {"plan": None, "gated": False, "chat": "", "audience": TERMINAL.key}
        return values | {key: columns.get(key, default) for key, default in defaults.items()}

    def _rows(self, table: str, cards: dict[str, str]) -> Iterator[HermesRecord]:
        return (row for row in read_rows(self.source, table) if row["task_id"] in cards)

    async def _id_offset(self, tx: AsyncTx, table: str, cards: dict[str, str]) -> int:
        """Return what to add to Hermes's ids in `table`. It is 0 unless another board already uses them."""
        lowest = next(self._rows(_NUMBERED_TABLES[table], cards), {"id": 1})["id"]
        return int(max(0, await fetch_value(tx, f"SELECT coalesce(max(id), 0) FROM {table}") + 1 - lowest))

    async def _write_history(self, tx: AsyncTx, cards: dict[str, str], offsets: dict[str, int]) -> None:
        for run in self._rows("task_runs", cards):
            values = {key: run.get(key) for key in ("profile", "step_key", "summary", "error", "worker_pid")}
            values |= {"id": run["id"] + offsets["attempts"], "card": run["task_id"], "started_at": run["started_at"]}
            values |= {"metadata": _valid_json(run["metadata"]), "heartbeat_at": run.get("last_heartbeat_at")}
            end = {"outcome": run["outcome"] or run["status"], "ended_at": run["ended_at"]}
            if run["ended_at"] is None:
                end = {"outcome": "reclaimed", "ended_at": int(tx.now), "worker_pid": None}
            await insert(tx, "attempts", **values | end)
        for comment in self._rows("task_comments", cards):
            values = {key: comment[key] for key in ("author", "body", "created_at")}
            await insert(tx, "comments", id=comment["id"] + offsets["comments"], card=comment["task_id"], **values)
        for event in self._rows("task_events", cards):
            values = {
                "kind": event["kind"],
                "payload": _valid_json(event["payload"]),
                "created_at": event["created_at"],
            }
            values["attempt"] = _offset_id(event.get("run_id"), offsets["attempts"])
            await insert(tx, "events", id=event["id"] + offsets["events"], card=event["task_id"], **values)

    async def _write_attachments(self, tx: AsyncTx, cards: dict[str, str], offset: int, result: _Result) -> None:
        for row in self._rows("task_attachments", cards):
            name = Path(row["stored_path"]).name
            path = BoardFolders(self.migration.source).attachments(self.slug, row["task_id"]) / name
            if not path.is_file() or path.stat().st_size > attachments.MAX_ATTACHMENT_BYTES:
                result.skipped.append((str(path), Phrase("That attachment is missing, or larger than 25 MiB.")))
                continue
            values = {key: row[key] for key in ("content_type", "uploaded_by", "created_at")}
            values |= {"id": row["id"] + offset, "card": row["task_id"], "filename": name, "size": path.stat().st_size}
            await insert(tx, "attachments", "ON CONFLICT DO NOTHING RETURNING id", content=path.read_bytes(), **values)

    async def _write_links_and_subscriptions(self, tx: AsyncTx, cards: dict[str, str], offset: int) -> None:
        query = "INSERT INTO links SELECT id, $2 FROM cards WHERE id = $1 AND board = $3 ON CONFLICT DO NOTHING"
        for link in read_rows(self.source, "task_links"):
            if link["child_id"] in cards:
                await tx.run(query, link["parent_id"], link["child_id"], self.slug)
        for row in self._rows("kanban_notify_subs", cards):
            to = parse_address(row)
            values = {key: row.get(key) for key in ("user_id", "notifier_profile", "created_at")}
            values |= {"platform": to.platform, "chat": to.chat, "thread": to.thread, "direct": to.direct}
            values["last_event_id"] = _offset_id(row["last_event_id"], offset)
            await insert(tx, "subscriptions", "ON CONFLICT DO NOTHING", card=row["task_id"], **values)


async def _fingerprint(tx: AsyncTx, card: str) -> str | None:
    """Return the board, status and last event of a card in Talaria, or None if it is not there."""
    query = "SELECT board, status, (SELECT max(id) FROM events WHERE card = $1) FROM cards WHERE id = $1"
    return next((" ".join(map(str, row)) for row in await tx.all(query, card)), None)


async def _delete_related_rows(tx: AsyncTx, card: str) -> None:
    for table in _NUMBERED_TABLES:
        await tx.run(f"DELETE FROM {table} WHERE card = $1", card)
    await tx.run("DELETE FROM subscriptions WHERE card = $1", card)
    await tx.run("DELETE FROM links WHERE child = $1", card)


def _offset_id(row_id: int | None, offset: int) -> int | None:
    """Offset a reference to a row. None and 0 refer to no row, and stay as they are."""
    return row_id + offset if row_id else row_id


def _valid_json(column: str | None) -> str | None:
    return None if decode_json(column) is None else column
