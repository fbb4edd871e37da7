"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import asyncpg

from tests.world.host import find_program, free_port


class Postgres:
    def __init__(self, *, durable=False):
        self._settings = "" if durable else "-c fsync=off"
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="talaria-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self.url = f"postgresql://talaria@127.0.0.1:{self._port}/postgres?sslmode=disable"
        self._run("initdb", "-A", "trust", "-U", "talaria", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' {self._settings}"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", str(self._folder / "log"))

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    async def execute(self, sql):
        connection = await asyncpg.connect(self.url)
        try:
            await connection.execute(sql)
        finally:
            await connection.close()

    async def restore(self, dump):
        """Load a file from `pg_dump --inserts`, without its lines for psql."""
        lines = dump.read_text().splitlines()
        await self.execute("\n".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))))

    async def empty(self):
        await self.execute("DROP SCHEMA IF EXISTS talaria_kanban CASCADE")

    def _run(self, program, *arguments):
        line = [find_program(program), *arguments, "-D", self._folder / "data"]
        subprocess.run(line, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
