"""A world's board, on SQLite or PostgreSQL, and dispatchers to run beside its gateway."""

import asyncio
import re
import shlex
import sys
from functools import partial

import pytest
import yaml

from core.base.host import Host, HostKind
from core.kanban.dispatch.serve import serve_board
from core.kanban.service import BoardService
from gateway.config.profiles import find_home
from gateway.service.supervisor import serve
from gateway.wiring import Wiring
from tests.world.gateways import PROJECT
from tests.world.model import call
from tests.world.postgres import Postgres
from tests.world.rig import PATIENCE_SECONDS


def card_in(request):
    """The id and title of the card that a worker's request is about."""
    return re.search(r"# Card (t_\w+): (.*)", request.text).groups()


def on(title):
    """Return a filter for `will(when=…)` that matches the requests of one card's workers."""
    return lambda request: f": {title}\n" in "".join(re.findall(r"# Card t_\w+(: .*\n)", request.text))


def finish(request):
    return call("kanban_complete", summary=f"Finished {card_in(request)[1]}.")


class Kanban:
    """Runs `talaria kanban` commands when called, and gives direct access to the board's database."""

    def __init__(self, world, url):
        self.world, self.url = world, url
        self._dispatchers, self._processes = [], []
        world.configure(kanban={"retry_backoff_seconds": 0} | ({"database_url": url} if url else {}))
        self._own = Wiring(find_home(world.environ), world.environ)
        self.store = BoardService(self._own).store

    async def __call__(self, line):
        return await self.world.cli("kanban", *shlex.split(line))

    async def json(self, line):
        printed = await self(f"{line} --json")
        assert printed.code == 0, printed.err
        return printed.json

    async def create(self, line):
        return (await self.json(f"create {line}"))["id"]

    async def sql(self, query, *values):
        """Run a statement on the board and return its rows. Anything but a SELECT wakes the board's listeners."""

        async def work(tx):
            tx.notify_on_commit = not query.startswith("SELECT")
            return [tuple(row) for row in await tx.all(query, *values)]

        return await self.store.write(work)

    async def status(self, card):
        return (await self.sql("SELECT status FROM cards WHERE id = $1", card))[0][0]

    async def outcomes(self, card):
        return [row[0] for row in await self.sql("SELECT outcome FROM attempts WHERE card = $1 ORDER BY id", card)]

    async def events(self, card):
        return [row[0] for row in await self.sql("SELECT kind FROM events WHERE card = $1 ORDER BY id", card)]

    async def until(self, query, *values):
        """Wait for a query to return a row."""
        async with self.store.subscribe() as changed, asyncio.timeout(PATIENCE_SECONDS):
            while not (rows := await self.sql(query, *values)):
                await asyncio.wait([waiter := asyncio.create_task(changed.wait())], timeout=0.05)
                waiter.cancel()
                changed.clear()
        return rows

    async def reaches(self, card, status):
        try:
            await self.until("SELECT 1 FROM cards WHERE id = $1 AND status = $2", card, status)
        except TimeoutError:
            raise AssertionError(f"never {status}:\n{(await self(f'show {card}')).out}") from None

    def profile(self, name, description="", *, root=None, **sections):
        folder = (root or self.world.home) / "profiles" / name
        folder.mkdir(parents=True)
        model = self.world.model.config() | {"default": f"model-of-{name}"}
        (folder / "config.yaml").write_text(yaml.safe_dump({"model": model, **sections}))
        (folder / "profile.yaml").write_text(yaml.safe_dump({"description": description}))
        return folder

    def machine(self, name, profiles, variables=(), **more):
        """Create another home that shares the database, and return its environment."""
        home = self.world.folder / name
        for profile, description in profiles.items():
            self.profile(profile, description, root=home)
        settings = {"database_url": self.url, "machine_name": name, "profiles": list(profiles)} | more
        (home / "config.yaml").write_text(yaml.safe_dump({"kanban": settings}))
        return self.world.environ | {"TALARIA_HOME": str(home)} | dict(variables)

    def dispatcher(self, environ=None, kind=HostKind.DISPATCHER):
        """Start a dispatcher in this process, and return its services."""
        services = Wiring(find_home(environ or self.world.environ), environ or self.world.environ)
        services.host = Host(kind)
        self._dispatchers.append(
            (services, asyncio.create_task(serve(services, partial(serve_board, services), listening=False)))
        )
        return services

    async def stop_dispatchers(self):
        while self._dispatchers:
            services, task = self._dispatchers.pop()
            task.cancel()
            await asyncio.wait([task])
            await services.close()

    async def process(self, *words, environ=None, **streams):
        """Start `talaria WORDS…` as a real process."""
        with (self.world.folder / "processes.out").open("a") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "talaria", *words),
                env=(environ or self.world.environ) | {"PYTHONPATH": str(PROJECT)},
                cwd=self.world.folder,
                **{"stdin": asyncio.subprocess.DEVNULL, "stdout": log, "stderr": log} | streams,
            )
        self._processes.append(process)
        return process

    async def close(self):
        for process in self._processes:
            if process.returncode is None:
                process.kill()
            await process.wait()
        await self.stop_dispatchers()
        await self.store.close()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def engine(request, engine_name):
    """The server, or None for SQLite."""
    return request.getfixturevalue("postgres") if engine_name == "postgres" else None


@pytest.fixture
async def kanban(world, engine):
    """The board. A test that uses it runs once on each database engine."""
    if engine:
        await engine.empty()
    board = Kanban(world, engine.url if engine else "")
    yield board
    await board.close()


def id_in(message):
    return re.search(r"t_[0-9a-f]{8}", message.text)[0]
