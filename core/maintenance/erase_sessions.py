"""Erases sessions, so that their text is left in no row, search index, free database page or file."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from core.base.durations import DAY
from core.base.text import Phrase, Text, plain_text
from core.delegation import live_log
from core.maintenance import session_files
from core.maintenance.bulk_writes import write_then_pause
from core.models import traces
from core.runs import rows
from core.search import index
from core.services import Services
from core.sessions import transcript
from core.sessions.sessions import delete_with_descendants, with_descendants
from core.storage.sqlite import Tx

log = logging.getLogger(__name__)


# Each transaction is kept small, because it blocks every other write.
MAX_SESSIONS_PER_WRITE = 20
MAX_CHARACTERS_PER_WRITE = 150_000
MAX_INDEX_PAGES_PER_WRITE = 100

_IS_CURRENT = "SELECT 1 FROM conversations WHERE session = ?"
_IN_ENTRIES = "entries.id IN (SELECT value FROM json_each(?))"
_IN_SESSIONS = "session IN (SELECT value FROM json_each(?))"
_BATCHES = f"SELECT batches.id FROM batches JOIN runs ON runs.id = batches.parent WHERE {_IN_SESSIONS}"
_IMAGES = """SELECT json_extract(image.value, '$.path') FROM entries, json_each(body, '$.images') image
    WHERE instr(body, '"images":')"""


@dataclass
class EraseResult:
    """What `erase` deleted, and what it could not."""

    sessions: list[str] = field(default_factory=list)  # including their subagents' sessions
    busy: list[str] = field(default_factory=list)  # not erased, because they have an open run
    images: set[str] = field(default_factory=set)
    entries: int = 0
    batches: list[int] = field(default_factory=list)  # batches of subagents, whose logs are deleted too
    warnings: list[Text] = field(default_factory=list)


def list_stale(tx: Tx, days: float) -> list[str]:
    """Return the top-level sessions that have been idle for `days` and are current in no conversation."""
    query = """SELECT id FROM sessions WHERE active_at < ? AND parent IS NULL
        AND id NOT IN (SELECT session FROM conversations) ORDER BY active_at"""
    return [session for (session,) in tx.all(query, time.time() - days * DAY)]


async def prune(services: Services) -> None:
    """Erase the sessions that have been idle for longer than `sessions.retention_days`."""
    days = services.profile.settings.sessions.retention_days
    erased = await erase(services, await services.db.read(partial(list_stale, days=days)), keep_current=True)
    if erased.sessions:
        log.info("Deleted %d sessions that were idle for %g days", len(erased.sessions), days)
    for warning in erased.warnings:
        log.warning("%s", plain_text(warning))


async def erase(
    services: Services, sessions: Sequence[str], *, keep_current: bool, progress: Callable[[Text], None] = log.debug
) -> EraseResult:
    """Erase these sessions and their descendants, with their received files, images, logs, and tool and job output.

    A session with an open run is skipped. With `keep_current`, so is any conversation's current session.
    """
    erased = EraseResult()
    [(total,)] = await services.db.all("SELECT count(*) FROM entries")
    left_at_last_merge = total
    # Files go before the rows that lead to them, so that an interrupted erasure can be repeated.
    planned = await services.db.read(partial(_plan, sessions=sessions, keep_current=keep_current), slow=True)
    await _remove_files(services, planned)  # what cannot be removed is reported at the end
    for start in range(0, len(sessions), MAX_SESSIONS_PER_WRITE):
        chunk = sessions[start : start + MAX_SESSIONS_PER_WRITE]
        erasable = await services.db.read(partial(_list_erasable, sessions=chunk, keep_current=keep_current))
        erased.warnings += await session_files.delete(services, erasable)
        delete_chunk = partial(_delete_chunk, chunk, keep_current, erased)
        while await write_then_pause(services, delete_chunk):
            progress(Phrase("Erased {count} of {total}…", count=start, total=len(sessions)))
            # Purge whenever half the entries have gone. A step of the merge runs until it has written its pages, so it
            # is short only if most of what it reads is kept.
            left = total - erased.entries
            if left < left_at_last_merge / 2:
                await _purge_search_index(services, progress)
                left_at_last_merge = left
    if erased.entries or erased.sessions or not keep_current:  # an interrupted erasure may have left only the index
        await _purge_search_index(services, progress)
        await services.db.truncate_wal()
        erased.warnings += await _remove_files(services, erased)
    return erased


def _list_erasable(tx: Tx, sessions: Sequence[str], keep_current: bool) -> list[str]:
    """Return those of the sessions that may be erased now, with their descendants."""
    idle = (session for session in sessions if not rows.list_open_in_tree(tx, session))
    return with_descendants(tx, (session for session in idle if not (keep_current and tx.value(_IS_CURRENT, session))))


def _plan(tx: Tx, sessions: Sequence[str], keep_current: bool) -> EraseResult:
    """Return the sessions, images and batches that `erase` would delete now."""
    erasable = _list_erasable(tx, sessions, keep_current)
    sessions_json = json.dumps(erasable)
    images = {path for (path,) in tx.all(f"{_IMAGES} AND {_IN_SESSIONS}", sessions_json)}
    return EraseResult(erasable, images=images, batches=[batch for (batch,) in tx.all(_BATCHES, sessions_json)])


def _delete_chunk(sessions: Sequence[str], keep_current: bool, erased: EraseResult, tx: Tx) -> bool:
    """Delete some of the sessions' entries, or the sessions once none are left. Returns whether to call it again.

    The sessions are deleted last, so that an interrupted erasure can be repeated.
    """
    erasable = _list_erasable(tx, sessions, keep_current)
    sessions_json = json.dumps(erasable)
    if entries := _next_entries(tx, sessions_json):
        entries_json = json.dumps(entries)
        erased.images.update(path for (path,) in tx.all(f"{_IMAGES} AND {_IN_ENTRIES}", entries_json))
        erased.entries += transcript.delete_entries(tx, entries)
        return True
    erased.busy += (session for session in sessions if rows.list_open_in_tree(tx, session))
    erased.batches += (batch for (batch,) in tx.all(_BATCHES, sessions_json))
    erased.sessions += delete_with_descendants(tx, erasable)
    return False


def _next_entries(tx: Tx, sessions_json: str) -> list[int]:
    """Return the ids of as many of the sessions' entries as one write should delete."""
    entries, size = [], 0
    with closing(tx.run(f"SELECT id, length(body) FROM entries WHERE {_IN_SESSIONS}", sessions_json)) as found:
        while size < MAX_CHARACTERS_PER_WRITE and (entry := found.fetchone()):
            entries.append(entry[0])
            size += entry[1]
    return entries


async def _purge_search_index(services: Services, progress: Callable[[Text], None]) -> None:
    """Remove deleted text from the search index. A deletion only marks the text; merging the index drops it."""
    await write_then_pause(services, partial(index.merge, pages=-MAX_INDEX_PAGES_PER_WRITE))
    while await write_then_pause(services, partial(index.merge, pages=MAX_INDEX_PAGES_PER_WRITE)):
        progress(Phrase("Clearing the search index…"))


async def _remove_files(services: Services, erased: EraseResult) -> list[Text]:
    """Remove the images, traces and subagents' logs, and return a warning for each that cannot be removed."""
    # A session that was branched from an erased one may still use the same images.
    query = f"{_IMAGES} AND NOT {_IN_SESSIONS}"
    used = await services.db.all(query, json.dumps(erased.sessions)) if erased.images else []
    still_used = {path for (path,) in used}
    caches = [(services.home.for_profile(name).path / "cache").resolve() for name in services.home.profiles()]
    images = [Path(path) for path in erased.images - still_used]
    files = [image for image in images if any(image.resolve().is_relative_to(cache) for cache in caches)]
    files += (traces.trace_file(services.profile, session) for session in erased.sessions)
    files += (file for batch in erased.batches for file in live_log.folder_of(services.home, batch).glob("*"))
    return await asyncio.to_thread(session_files.remove_paths, files)
