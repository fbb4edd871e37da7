"""Writes and queries the index of words. Triggers queue each new entry for it, and remove each deleted one."""

import json
from contextlib import closing

from core.search.scope import scope_tokens
from core.search.words import indexed_words, readable_result
from core.storage.sqlite import Tx

MAX_CHARACTERS_PER_WRITE = 150_000  # a transaction blocks every other write
_ENTRY_OVERHEAD_CHARACTERS = 100
_QUEUED = """
    SELECT e.id, e.kind, json_extract(body, '$.text'), json_extract(body, '$.name'), s.id, s.owner, s.audience
    FROM unindexed_entries CROSS JOIN entries e ON e.id = entry CROSS JOIN sessions s ON s.id = e.session ORDER BY entry
"""


def has_queued(tx: Tx) -> bool:
    return tx.one("SELECT 1 FROM unindexed_entries LIMIT 1") is not None


def add_queued(tx: Tx, max_characters: int = MAX_CHARACTERS_PER_WRITE) -> bool:
    """Index some of the queued entries. Returns whether any are left.

    The results of earlier searches are not indexed, or every later search would find them again.
    """
    rows, size, last = [], 0, 0
    with closing(tx.run(_QUEUED)) as queued:
        while size < max_characters and (row := queued.fetchone()):
            last, kind, text, tool, *session = row
            size += len(text or "") + _ENTRY_OVERHEAD_CHARACTERS
            if text and tool != "session_search":
                words = indexed_words(readable_result(text) if kind == "result" else text)
                rows.append((last, words, scope_tokens(*session)))
    tx.connection.executemany("INSERT OR REPLACE INTO entry_words (rowid, words, scope) VALUES (?, ?, ?)", rows)
    tx.run("DELETE FROM unindexed_entries WHERE entry <= ?", last)
    return size >= max_characters


def merge(tx: Tx, pages: int) -> bool:
    """Do one step of a merge of the index, which drops deleted words. Returns whether there may be more to do.

    A negative number of pages starts a merge of the whole index, and a positive number continues it.
    """
    before = tx.connection.total_changes
    tx.run("INSERT INTO entry_words (entry_words, rank) VALUES ('merge', ?)", pages)
    return tx.connection.total_changes - before > 1


def newest_matches(tx: Tx, expression: str, limit: int) -> list[int]:
    """Return the ids of the entries that match an FTS5 expression, newest first."""
    query = "SELECT json_group_array(rowid) FROM (SELECT rowid FROM entry_words(?) ORDER BY rowid DESC LIMIT ?)"
    return sorted(json.loads(tx.value(query, expression, limit)), reverse=True)


def oldest_match(tx: Tx, expression: str) -> int:
    return tx.value("SELECT rowid FROM entry_words(?) ORDER BY rowid LIMIT 1", expression) or 0
