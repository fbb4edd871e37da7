"""Deletes sessions so that their text is left nowhere: not in a row, the search index, a free page or a file."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.base.text import Phrase, Text, plain_text
from core.delegation import live_log
from core.maintenance.bulk_writes import write_then_pause
from core.models import traces
from core.runs import rows
from core.runs.run import Run
from core.services import Services
from core.sessions import transcript
from core.sessions.sessions import delete_with_descendants, with_descendants
from core.storage.sqlite import Tx
from core.tools import truncation

log = logging.getLogger(__name__)

DAY = 86400

# In one transaction, which holds up every other write.
MAX_SESSIONS_PER_WRITE = 20
MAX_CHARACTERS_PER_WRITE = 150_000
MAX_INDEX_PAGES_PER_WRITE = 100  # of the search index

_IS_CURRENT = "SELECT 1 FROM conversations WHERE session = ?"
_IN_ENTRIES = "entries.id IN (SELECT value FROM json_each(?))"
_RUNS_WITH_SAVED_OUTPUT = (
    f"SELECT * FROM runs WHERE id IN (SELECT run FROM entries WHERE {_IN_ENTRIES} AND instr(body, ?))"
)
_IN_SESSIONS = "session IN (SELECT value FROM json_each(?))"
_SUBAGENTS_WITH_SAVED_OUTPUT = (
    f"SELECT runs.* FROM runs JOIN children ON run = id WHERE {_IN_SESSIONS} AND instr(result, ?)"
)
_BATCHES = f"SELECT batches.id FROM batches JOIN runs ON runs.id = batches.parent WHERE {_IN_SESSIONS}"
_IMAGES = """SELECT json_extract(image.value, '$.path') FROM entries, json_each(body, '$.images') image
    WHERE instr(body, '"images":')"""


@dataclass
class EraseResult:
    sessions: list[str] = field(default_factory=list)  # their subagents' too
    busy: list[str] = field(default_factory=list)  # left, as something in them is running
    images: set[str] = field(default_factory=set)
    entries: int = 0
    runs_with_saved_output: dict[int, Run] = field(
        default_factory=dict
    )  # by id: those that saved long output to a file
    batches: list[int] = field(default_factory=list)  # of subagents, which have logs
    warnings: list[Text] = field(default_factory=list)


def list_stale(tx: Tx, days: float) -> list[str]:
    """Those that no conversation is in, and that have been idle for so long."""
    query = """SELECT id FROM sessions WHERE active_at < ? AND parent IS NULL
        AND id NOT IN (SELECT session FROM conversations) ORDER BY active_at"""
    return [session for (session,) in tx.all(query, time.time() - days * DAY)]


async def prune(services: Services) -> None:
    days = services.profile.settings.sessions.retention_days
    erased = await erase(services, await services.db.read(partial(list_stale, days=days)), keep_current=True)
    if erased.sessions:
        log.info("Deleted %d sessions that were idle for %g days", len(erased.sessions), days)
    for warning in erased.warnings:
        log.warning("%s", plain_text(warning))


async def erase(
    services: Services, sessions: Sequence[str], *, keep_current: bool, progress: Callable[[Text], None] = log.debug
) -> EraseResult:
    erased = EraseResult()
    [(total,)] = await services.db.all("SELECT count(*) FROM entries")
    left_at_last_merge = total
    for start in range(0, len(sessions), MAX_SESSIONS_PER_WRITE):
        delete_some = partial(_delete_chunk, sessions[start : start + MAX_SESSIONS_PER_WRITE], keep_current, erased)
        while await write_then_pause(services, delete_some):
            progress(Phrase("Erased {count} of {total}…", count=start, total=len(sessions)))
            # A step of a merge ends when it has written its pages, so it is short only while most of the index stays.
            if (left := total - erased.entries) < left_at_last_merge / 2:
                await _purge_search_index(services, progress)
                left_at_last_merge = left
    if erased.entries or erased.sessions:
        await _purge_search_index(services, progress)
        await services.db.truncate_wal()
        await _remove_files(services, erased)
    return erased


def _delete_chunk(sessions: Sequence[str], keep_current: bool, erased: EraseResult, tx: Tx) -> bool:
    """Whether there is more to delete. The sessions go last, so that an interrupted erasure can be redone."""
    busy = [each for each in sessions if rows.list_open_in_tree(tx, each)]
    spared = [each for each in sessions if keep_current and tx.value(_IS_CURRENT, each)]
    roots = [each for each in sessions if each not in busy + spared]
    doomed = json.dumps(with_descendants(tx, roots))
    if entries := _next_entries(tx, doomed):
        chosen = json.dumps(entries)
        erased.images.update(path for (path,) in tx.all(f"{_IMAGES} AND {_IN_ENTRIES}", chosen))
        erased.runs_with_saved_output |= {
            row["id"]: rows.from_row(row) for row in tx.all(_RUNS_WITH_SAVED_OUTPUT, chosen, truncation.FOLDER)
        }
        erased.entries += transcript.delete_entries(tx, entries)
        return True
    erased.busy += busy
    children = tx.all(_SUBAGENTS_WITH_SAVED_OUTPUT, doomed, truncation.FOLDER)
    erased.runs_with_saved_output |= {row["id"]: rows.from_row(row) for row in children}
    erased.batches += (batch for (batch,) in tx.all(_BATCHES, doomed))
    erased.sessions += delete_with_descendants(tx, roots)
    return False


def _next_entries(tx: Tx, sessions: str) -> list[int]:
    entries, size = [], 0
    with closing(tx.run(f"SELECT id, length(body) FROM entries WHERE {_IN_SESSIONS}", sessions)) as found:
        while size < MAX_CHARACTERS_PER_WRITE and (entry := found.fetchone()):
            entries.append(entry[0])
            size += entry[1]
    return entries


async def _purge_search_index(services: Services, progress: Callable[[Text], None]) -> None:
    """A deletion only adds a note to the index. Merging drops the words themselves."""
    await write_then_pause(services, partial(transcript.merge_search_index, pages=-MAX_INDEX_PAGES_PER_WRITE))
    while await write_then_pause(services, partial(transcript.merge_search_index, pages=MAX_INDEX_PAGES_PER_WRITE)):
        progress(Phrase("Clearing the search index…"))


async def _remove_files(services: Services, erased: EraseResult) -> None:
    shared = {path for (path,) in await services.db.all(_IMAGES)} if erased.images else set()  # with a `/branch`
    caches = [(services.home.for_profile(name).path / "cache").resolve() for name in services.home.profiles()]
    files = [path for path in map(Path, erased.images - shared) if any(map(path.resolve().is_relative_to, caches))]
    files += (traces.trace_file(services.profile, session) for session in erased.sessions)
    files += (file for batch in erased.batches for file in live_log.folder_of(services.home, batch).glob("*"))
    erased.warnings += await asyncio.to_thread(_unlink, files)
    for run in erased.runs_with_saved_output.values():
        try:
            await truncation.delete_saved_output(services, run)
        except UserError as error:
            erased.warnings.append(Phrase("Saved tool output could not be removed: {cause}", cause=error.text))


def _unlink(files: list[Path]) -> list[Text]:
    failures: list[Text] = []
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            failures.append(Phrase("Cannot remove {path}: {cause}.", path=str(file), cause=error.strerror or ""))
    return failures
