"""Finds messages that are near a query in meaning. Only the sign of each dimension of an embedding is stored."""

import heapq
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import compress

from core.search import index, messages
from core.search.messages import FoundMessage
from core.search.scope import SearchScope
from core.storage.sqlite import Database, Tx

Vector = Sequence[float]
Embed = Callable[[Sequence[str]], Awaitable[Sequence[Vector]]]

MAX_COMPARED_ENTRIES = 20_000  # the newest in the scope
MAX_EMBEDDED_PER_SEARCH = 1024
MAX_TEXTS_PER_REQUEST = 32  # the lowest default limit among common servers
MAX_EMBEDDED_CHARACTERS = 1000
MAX_RESCORED = 100
MAX_SIMILAR = 30


async def find_similar(db: Database, scope: SearchScope, query: str, model: str, embed: Embed) -> dict[int, float]:
    """Return the messages nearest to the query, each with a value from 0 to 1.

    Messages are embedded when a search first needs them, so nothing is sent for someone who never searches.
    """
    (wanted,) = await embed([query[:MAX_EMBEDDED_CHARACTERS]])
    entries = await db.read(lambda tx: index.newest_matches(tx, scope.expression, MAX_COMPARED_ENTRIES), slow=True)
    missing = await db.read(partial(_load_missing, scope=scope, entries=entries, model=model), slow=True)
    for start in range(0, len(missing), MAX_TEXTS_PER_REQUEST):
        batch = missing[start : start + MAX_TEXTS_PER_REQUEST]
        vectors = await embed([message.text[:MAX_EMBEDDED_CHARACTERS] for message in batch])
        await db.write(partial(_store, model=model, batch=batch, vectors=vectors))
    return await db.read(partial(_nearest, entries=entries, model=model, wanted=wanted), slow=True)


def _load_missing(tx: Tx, scope: SearchScope, entries: list[int], model: str) -> list[FoundMessage]:
    """Return the newest messages of people and of the agent that this model has not embedded."""
    query = """SELECT e.id FROM json_each(?) CROSS JOIN entries e ON e.id = value WHERE kind != 'result'
        AND NOT EXISTS (SELECT 1 FROM entry_vectors WHERE entry = value AND model = ?) LIMIT ?"""
    missing = tx.all(query, json.dumps(entries), model, MAX_EMBEDDED_PER_SEARCH)
    return messages.load(tx, scope, (entry for (entry,) in missing))


def _store(tx: Tx, model: str, batch: Sequence[FoundMessage], vectors: Sequence[Vector]) -> None:
    """Store the vectors, except those of messages that were erased meanwhile."""
    query = "INSERT OR REPLACE INTO entry_vectors SELECT id, ?, ? FROM entries WHERE id = ?"
    for message, vector in zip(batch, vectors, strict=True):
        tx.run(query, model, _signs(vector).to_bytes((len(vector) + 7) // 8), message.id)


def _nearest(tx: Tx, entries: list[int], model: str, wanted: Vector) -> dict[int, float]:
    """Shortlist by the number of signs that differ, then order the shortlist by the query's exact values."""
    query = "SELECT entry, signs FROM json_each(?) CROSS JOIN entry_vectors ON entry = value WHERE model = ?"
    stored = {entry: int.from_bytes(signs) for entry, signs in tx.all(query, json.dumps(entries), model)}
    wanted_signs = _signs(wanted)
    shortlist = heapq.nsmallest(MAX_RESCORED, stored, key=lambda entry: (stored[entry] ^ wanted_signs).bit_count())
    products = {
        entry: sum(compress(wanted, map("1".__eq__, f"{stored[entry]:0{len(wanted)}b}"))) for entry in shortlist
    }
    best = heapq.nlargest(MAX_SIMILAR, products, key=products.__getitem__)
    if not best:
        return {}
    high, low = products[best[0]], products[best[-1]]
    if high == low:
        return dict.fromkeys(best, 1.0)
    return {entry: (products[entry] - low) / (high - low) for entry in best if products[entry] > low}


def _signs(vector: Vector) -> int:
    return int("0" + "".join("1" if value > 0 else "0" for value in vector), 2)
