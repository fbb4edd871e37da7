"""A copy of the sample Hermes home, which Hermes 0.19.0 wrote."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
ALEX, MEI, CREW = "111222333", "444555666", "-1001234567890"
CURRENT = "20270101_081323_90a6b877"  # Alex's current session in a private chat


class Hermes:
    def __init__(self, folder):
        self.home = Path(shutil.copytree(SAMPLES / "hermes-home", folder / ".hermes"))
        shutil.copy(SAMPLES / "hermes-config.yaml", self.home / "config.yaml")
        shutil.copy(SAMPLES / "hermes.env", self.home / ".env")

    def open(self, name="state.db"):
        return contextlib.closing(sqlite3.connect(self.home / name, isolation_level=None))

    def run(self, query, *values, file="state.db"):
        with self.open(file) as database:
            database.execute(query, values)

    def add(self, table, file="state.db", **row):
        self.run(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values(), file=file
        )

    def says(self, session, content, role="user", **more):
        self.add("messages", session_id=session, role=role, content=content, timestamp=1798791400, **more)

    def session(self, id_, current_for="", **origin):
        row = {"source": origin["platform"], "origin_json": json.dumps(origin), "session_key": current_for}
        self.add("sessions", id=id_, started_at=1798791400, **row)
        if current_for:
            entry = json.dumps({"session_id": id_, "origin": origin})
            self.run("REPLACE INTO gateway_routing SELECT scope, ?, ?, 2e9 FROM gateway_routing", current_for, entry)

    @contextlib.contextmanager
    def jobs(self):
        file = self.home / "cron/jobs.json"
        yield (jobs := json.loads(file.read_text())["jobs"])
        file.write_text(json.dumps({"jobs": jobs}))

    def snapshot(self):
        """Return a value that changes after any write, even to a file that was deleted again."""
        paths = [self.home, *self.home.rglob("*")]
        return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}
