"""The board's speed and memory, on a real dispatcher process with an instant model.

python -m tests.benchmarks.board [latency] [chain] [memory] [size] [cli [HERMES]] [machines [CARDS]]
"""

import asyncio
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from core.kanban.cards import creation, queries
from core.kanban.cards.creation import NewCard
from core.kanban.cards.transaction import Board
from core.kanban.dispatch import tick
from core.kanban.dispatch.tick import TickInput
from core.settings.kanban import KanbanSection as KanbanSettings
from tests.world.boards import Kanban, card_in, finish
from tests.world.gateways import PROJECT
from tests.world.model import Gate, call, calls, say
from tests.world.postgres import Postgres
from tests.world.world import World

ALL_DONE = (
    "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM cards WHERE board = 'default' AND status IN ('todo', 'ready', 'running'))"
)


@contextlib.asynccontextmanager
async def board_world(url=""):
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            world.model.always(finish)
            kanban = Kanban(world, url)
            try:
                yield world, kanban
            finally:
                await kanban.close()


async def warm_dispatcher(kanban, environ=None, profile="default"):
    process = await kanban.process("kanban", "daemon", environ=environ)
    await kanban.reaches(await kanban.create(f"Warm --assignee {profile}"), "done")
    return process


async def create_cards(kanban, count, new_card, *, chained=False):
    async def write(tx):
        parents = []
        for _ in range(count):
            card = await creation.create(tx, NewCard(**vars(new_card) | {"parents": parents}))
            parents = [card.id] if chained else []

    await Board(kanban.store, "default").write(write)


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def cpu_seconds(process):
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def summarize(seconds):
    return f"median {statistics.median(seconds) * 1e3:.1f} ms, worst {max(seconds) * 1e3:.1f} ms, of {len(seconds)}"


async def time_to_model(world, kanban, profile):
    """Time from just before this process makes a card ready until another process's worker calls the model."""
    took = []
    for _ in range(30):
        await asyncio.sleep(0.1)
        start = time.perf_counter()
        world.model.will(lambda request, start=start: took.append(time.perf_counter() - start) or finish(request))
        await create_cards(kanban, 1, NewCard("Timed", assignee=profile))
        await kanban.until(ALL_DONE)
    return summarize(took)


async def latency():
    async with board_world() as (world, kanban):
        await warm_dispatcher(kanban)
        print("ready to first model request:", await time_to_model(world, kanban, "default"))


async def chain():
    async with board_world() as (_, kanban):
        await warm_dispatcher(kanban)
        took = []
        for _ in range(5):
            start = time.perf_counter()
            await create_cards(kanban, 10, NewCard("Link", assignee="default"), chained=True)
            await kanban.until(ALL_DONE)
            took.append(time.perf_counter() - start)
        print("a chain of 10 cards:", summarize(took))


async def memory():
    async with board_world() as (world, kanban):
        world.configure(kanban={"max_in_progress": 200})
        process, gate = await warm_dispatcher(kanban), Gate()
        before = megabytes(process)
        world.model.always(lambda request: calls(say(gate), call("kanban_complete", summary="Done.")))
        await create_cards(kanban, 200, NewCard("Held", assignee="default"))
        await gate.reached(200)
        print(f"200 workers at once: {(megabytes(process) - before) / 200:.2f} MB each, over {before:.0f} MB")


async def size():
    """Time each operation's whole transaction.

    No local profile takes the ready cards, so every tick does the same work.
    """
    tick_input = TickInput("benchmark", KanbanSettings(), 900, ["default"], max_to_plan=3, full_scan=True)
    fill = """
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
        INSERT INTO cards (id, board, title, assignee, status, created_at, completed_at)
        SELECT printf('t_%08x', n), 'default', 'Old', 'default', 'done', n, n FROM numbers
    """
    async with board_world() as (_, small), board_world() as (_, large):
        await small.sql(fill, 100)
        await large.sql(fill, 100_000)
        operations = {
            "create": lambda kanban: create_cards(kanban, 1, NewCard("New", assignee="elsewhere")),
            "a dispatcher tick": lambda kanban: kanban.store.write(lambda tx: tick.run_tick(tx, tick_input)),
            "/kanban": lambda kanban: Board(kanban.store, "default").read(queries.overview, 6),
        }
        for name, operation in operations.items():
            took = {small: [], large: []}
            for kanban in (small, large) * 60:
                start = time.perf_counter()
                await operation(kanban)
                took[kanban].append(time.perf_counter() - start)
            few, many = (statistics.median(each) * 1e3 for each in took.values())
            print(f"{name}: {few:.2f} ms with 100 finished cards, {many:.2f} ms with 100,000 ({many / few:.1f}x)")


async def cli(hermes=""):
    """Time whole processes, alternating between programs. Wall and CPU time are each the best of nine."""
    async with board_world() as (world, _):
        environ = world.environ | {"HERMES_HOME": str(world.folder / "hermes"), "PYTHONPATH": str(PROJECT)}
        programs = {"talaria": [sys.executable, "-m", "talaria"]} | ({"hermes": [hermes]} if hermes else {})
        for words in (["create", "A card", "--assignee", "default"], ["list"]):
            took = {name: [] for name in programs}
            for name, program in list(programs.items()) * 9:
                start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                line = [*program, "kanban", *words]
                await asyncio.to_thread(subprocess.run, line, env=environ, check=True, capture_output=True)
                took[name].append(
                    (time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
                )
            for name, times in took.items():
                wall, cpu = map(min, zip(*times, strict=True))
                print(f"{name} kanban {words[0]}: {wall * 1e3:.0f} ms, {cpu * 1e3:.0f} ms of CPU")


async def machines(cards="10000"):
    with Postgres(durable=True) as server:
        async with board_world(server.url) as (world, kanban):
            world.model.requests = _DiscardingList()
            homes = [kanban.machine(f"m{n}", {"cook": "", f"only{n}": ""}, max_in_progress=64) for n in range(4)]
            processes = [await warm_dispatcher(kanban, home, f"only{n}") for n, home in enumerate(homes)]
            print(
                "ready on one machine to first model request on another:", await time_to_model(world, kanban, "only0")
            )
            seen = []
            world.model.always(lambda request: seen.append(card_in(request)[0]) or finish(request))
            await create_cards(kanban, int(cards), NewCard("Bulk", assignee="cook"))
            start, used = time.perf_counter(), [cpu_seconds(each) for each in processes]
            while not await kanban.sql(ALL_DONE):  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            took = time.perf_counter() - start
            spent = [cpu_seconds(each) - before for each, before in zip(processes, used, strict=True)]
            completions = await kanban.sql(
                "SELECT count(*), count(DISTINCT card) FROM events JOIN cards ON cards.id = card "
                "WHERE kind = 'completed' AND title = 'Bulk'"
            )
            assert completions == [(int(cards), int(cards))] and len(seen) == len(set(seen)) == int(cards)
            shares = await kanban.sql("SELECT count(*) FROM attempts WHERE profile = 'cook' GROUP BY holder")
            print(f"{cards} cards, each completed once, on 4 dispatchers {[share for (share,) in shares]}:")
            print(f"  {int(cards) / took:.0f} a second, {sum(spent) / int(cards) * 1e3:.1f} ms of dispatcher CPU each")


class _DiscardingList(list):
    def append(self, request):
        """Ten thousand requests are not worth keeping."""


async def main(words):
    benchmarks = {each.__name__: each for each in (latency, chain, memory, size, cli, machines)}
    chosen = []
    for word in words or benchmarks:
        if word in benchmarks:
            chosen.append([word])
        else:
            chosen[-1].append(word)
    for name, *arguments in chosen:
        await benchmarks[name](*arguments)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
