"""How long `session_search` takes among a million messages.

python -m tests.benchmarks.search [MESSAGES]

Words follow Zipf's law. One person wrote half of the messages, and a tenth are in Chinese.
"""

import itertools
import json
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

from core.platforms.audience import Audience
from core.search import index, results
from core.search.scope import SearchScope
from core.storage.schema import MAIN_SCHEMA, migrate
from core.storage.sqlite import Tx

ROUNDS = 9
SESSION_LENGTH = 50
WORDS_PER_MESSAGE = 16
ROOM = Audience.from_key("room:slack:C1")
WORDS = [f"w{rank}x" for rank in range(50_000)]
CHINESE = [chr(0x4E00 + rank % 3000) + chr(0x4E00 + rank * 7 // 3 % 3000) for rank in range(len(WORDS))]
QUERIES = {
    "a rare word": "w20000x",
    "a word that is nowhere": "sourdough",
    "three common words": "w20x w30x w40x",
    "a question of eight words": "w5x w25x w80x w300x w900x w2000x w7000x w30000x",
    "a phrase": '"w10x w12x"',
    "two Chinese words": CHINESE[50] + CHINESE[400],
}


def fill(tx, count):
    ranks = random.Random(1).choices(
        range(len(WORDS)),
        cum_weights=list(itertools.accumulate(1 / (rank + 3) for rank in range(len(WORDS)))),
        k=count + WORDS_PER_MESSAGE,
    )
    sessions = range(count // SESSION_LENGTH)
    owners = ["talker" if number % 2 else f"user{number % 200}" for number in sessions]
    tx.connection.executemany(
        "INSERT INTO sessions (id, owner, audience, created_at, active_at) VALUES (?, ?, ?, 0, 0)",
        ((number, owners[number], ROOM.key if number % 7 == 0 else f"person:{owners[number]}") for number in sessions),
    )
    starts = random.Random(2)

    def entry(number):
        start = starts.randrange(count)
        words, separator = (CHINESE, "") if number % 10 == 0 else (WORDS, " ")
        body = json.dumps({"text": separator.join(map(words.__getitem__, ranks[start : start + WORDS_PER_MESSAGE]))})
        return number // SESSION_LENGTH, ("user", "assistant")[number % 2], body, number

    entries = map(entry, range(len(sessions) * SESSION_LENGTH))
    tx.connection.executemany("INSERT INTO entries (session, kind, body, at) VALUES (?, ?, ?, ?)", entries)


def build(path, count):
    path.touch()
    tx = Tx(sqlite3.connect(path, isolation_level=None))
    tx.connection.row_factory = sqlite3.Row
    migrate(tx.connection, MAIN_SCHEMA, path)
    tx.run("PRAGMA synchronous = OFF")
    tx.run("BEGIN")
    fill(tx, count)
    began = time.process_time()
    while index.add_queued(tx):
        tx.run("COMMIT")
        tx.run("BEGIN")
    tx.run("COMMIT")
    print(f"Indexing {count:,} messages: {time.process_time() - began:.0f} s of CPU")
    return tx


def measure(tx):
    scopes = {
        "who wrote half": SearchScope("talker", Audience.person("talker")),
        "the same in a room": SearchScope("talker", ROOM),
        "another person": SearchScope("user8", Audience.person("user8")),
    }
    for (who, scope), (name, query) in itertools.product(scopes.items(), QUERIES.items()):
        times = []
        for _ in range(ROUNDS):
            began = time.process_time()
            hits = results.search(tx, scope, query).splitlines()
            times.append(1000 * (time.process_time() - began))
        print(f"{who}, {name}: {statistics.median(times):.1f} ms, {len(hits)} hits")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(build(Path(folder) / "talaria.db", int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
