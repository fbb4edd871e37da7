"""Time and peak memory of importing, saving, restoring and erasing a long history. Arguments: message counts."""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.world.hermes import Hermes

MESSAGES_PER_SESSION = 100


def fill(hermes, count):
    """Messages of about 400 characters, from 20,000 made-up words."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfwypvbg", k=rng.randint(2, 9))) for _ in range(20_000)]
    messages = (
        (f"s{number // MESSAGES_PER_SESSION}", ("user", "assistant")[number % 2], " ".join(rng.choices(words, k=60)))
        for number in range(count)
    )
    with hermes.open() as state:
        state.execute("BEGIN")
        sessions = ([f"s{number}"] for number in range(count // MESSAGES_PER_SESSION))
        state.executemany("INSERT INTO sessions (id, source, started_at) VALUES (?, 'cli', 1)", sessions)
        for (trigger,) in state.execute("SELECT name FROM sqlite_schema WHERE type = 'trigger'").fetchall():
            state.execute(f"DROP TRIGGER {trigger}")
        state.executemany("INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, ?, ?, 1)", messages)
        state.execute("COMMIT")


def measure(folder, line):
    began, quiet = time.monotonic(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environ = {"HOME": folder, "TALARIA_HOME": f"{folder}/home", "PYTHONPATH": str(Path(__file__).parents[2])}
    argv = [sys.executable, "-m", "talaria", *line.replace("~", folder).split()]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, argv, environ, file_actions=quiet), 0)
    assert status == 0
    seconds, processor = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(f"  {line:28} {seconds:5.1f} s, {processor:5.1f} s of processor, {usage.ru_maxrss / 1024:4.0f} MB")


def main():
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        print(f"{count:,} messages")
        with tempfile.TemporaryDirectory() as folder:
            fill(Hermes(Path(folder)), count)
            for line in ("migrate hermes", "migrate hermes", "backup -o ~/a.zip", "import ~/a.zip -f"):
                measure(folder, line)
            for line in ("sessions export ~/a.jsonl", "sessions delete s1 -y", "sessions prune -y"):
                measure(folder, line)


if __name__ == "__main__":
    main()
