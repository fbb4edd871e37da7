"""The web page's calls and an outside agent's, each against a real server process, on a small and a large home.

python -m tests.benchmarks.dashboard
"""

import asyncio
import contextlib
import gc
import json
import sqlite3
import statistics
import time
from functools import partial

import aiohttp
import psutil

from tests.benchmarks.board import board_world, cpu_seconds, megabytes
from tests.world.dashboard import Site, outside_agent

SIZES = (100, 100_000)
REPEATS = 7
# Eight in ten are done, one is ready and one is in triage.
FILL = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
    INSERT INTO cards (id, board, title, body, assignee, status, priority, created_at, completed_at)
    SELECT printf('t_%08x', n), 'default', 'Card number ' || n, printf('%300s', 'Details'), 'coder',
        CASE n % 10 WHEN 0 THEN 'ready' WHEN 1 THEN 'triage' ELSE 'done' END, n % 3, n, n FROM numbers
"""
CARD = "t_00000002"
# For each card: a session, a run, a webhook event, and ten model calls over a year. There are 200 people, three models
# and a room for every 1,000 cards. A fifth of the calls are cards' workers', ten for each. There are up to 200 jobs.
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
HISTORY = """
    {cards} INSERT INTO sessions (id, owner, audience, created_at, active_at)
    SELECT n, 'telegram:' || (n % 200),
        iif(n % 4, 'person:telegram:' || (n % 200), 'room:telegram:-' || (n / 1000)), n, n FROM numbers;
    {cards} INSERT INTO runs (id, session, host, state, work, ending, created_at, ended_at)
    SELECT n, n, 'gateway', 'ended', json_object('caller', json_object('id', 'telegram:' || (n % 200), 'name', 'Ana')),
        'answered', {start} + n * {step} - 5, {start} + n * {step} FROM numbers;
    {cards} INSERT INTO webhook_events (route, sender_id, type, state, size, at)
    SELECT 'alerts', n, 'alert', 'done', 0, {start} + n * {step} FROM numbers;
    {calls} INSERT INTO spending
    SELECT NULL, {start} + n * {step} / 10, 'default', 'telegram:' || (n / 10 % 200), n / 10, n / 10,
        iif(n / 10 % 5, 'chat', 'card'), iif(n / 10 % 5, '', printf('t_%08x', n / 10)), 'test', 'model-' || (n % 3),
        4000, 300, 2000, 0, 0, 0.01, 'person:telegram:' || (n / 10 % 200) FROM numbers;
"""
VIEWS = {  # the commands that each view calls
    "needs you": {"waiting": {}},
    "jobs": {"cron list": {"all_": True}, "cron status": {}},
    "rooms and people": {"people list": {}, "room list": {}},
    "webhooks": {"webhook list": {"limit": 100}},
    "spending, 30 days": {"spending": {}},
    "spending, 90 days": {"spending": {"days": 90}},
    "health": {"status": {}, "turns": {}, "kanban dispatchers": {}},
}
YEAR = 365 * 86400


async def fill_home(world, kanban, size):
    await kanban.sql(FILL, size)
    await world.cli("webhook", "subscribe", "alerts")
    for _ in range(min(size // 100, 200)):
        await world.cli("cron", "create", "every 1h", "Report.")
    counts = {"cards": NUMBERS.format(count=size), "calls": NUMBERS.format(count=10 * size)}
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as database:
        database.executescript(HISTORY.format(**counts, start=time.time() - YEAR, step=YEAR / size))
    world.configure(people={f"telegram:{number}": {"role": "member"} for number in range(min(size // 10, 200))})


async def timed(server, operation):
    took, used = [], cpu_seconds(server)
    for _ in range(REPEATS):
        start = time.perf_counter()
        await operation()
        took.append(time.perf_counter() - start)
    return f"{statistics.median(took) * 1e3:.1f} ({(cpu_seconds(server) - used) / REPEATS * 1e3:.0f})"


async def page(kanban):
    process = await kanban.process("dashboard", "--port", "0", "--json", stdout=asyncio.subprocess.PIPE)
    async with aiohttp.ClientSession() as http:
        site = Site(json.loads(await process.stdout.readline())["url"], http)

        async def view(calls):
            await asyncio.gather(*(site.call(command, **arguments) for command, arguments in calls.items()))

        async def comment_and_wait_for_change():
            seen = int((await site.request("GET", "api/changes?seen=")).body)
            changes = site.request("GET", f"api/changes?seen={seen}")
            await asyncio.gather(changes, site.call("kanban comment", card=CARD, text="Noted."))

        return {
            "page: the columns": await timed(process, lambda: site.call("kanban columns")),
            "page: a search": await timed(process, lambda: site.call("kanban columns", search="number 77")),
            "page: a search for one card": await timed(process, lambda: site.call("kanban columns", search=CARD)),
            "page: a card": await timed(process, lambda: site.call("kanban card", card=CARD)),
            "page: create": await timed(process, lambda: site.call("kanban create", title="New")),
            "page: comment, and hear of it": await timed(process, comment_and_wait_for_change),
            **{f"page: {name}": await timed(process, partial(view, calls)) for name, calls in VIEWS.items()},
            "page: the server's memory": f"{megabytes(process):.0f} MB",
        }


async def agent(world):
    async with outside_agent(world) as client:
        (process,) = [each for each in psutil.Process().children() if "mcp" in each.cmdline()]

        async def use(tool, **arguments):
            return (await client.call_tool(f"kanban_{tool}", arguments)).structured_content["result"]

        ready = await use("list", status="ready")

        async def work():
            card = ready.pop()["id"]
            await use("complete", cards=[card], run=(await use("claim", card=card))["run_id"], summary="Done.")

        return {
            "MCP: list ready cards": await timed(process, lambda: use("list", status="ready")),
            "MCP: list": await timed(process, lambda: use("list")),
            "MCP: show": await timed(process, lambda: use("show", card=CARD)),
            "MCP: claim and complete": await timed(process, work),
        }


async def main():
    results = []
    for size in SIZES:
        async with board_world() as (world, kanban):
            await fill_home(world, kanban, size)
            gc.freeze()  # as a gateway does once it has started
            insights = {"insights 365": await timed(psutil.Process(), partial(world.cli, "insights", "365"))}
            results.append(insights | await page(kanban) | await agent(world))
    print(f"{'Median ms (mean server CPU)':32}", *(f"{f'{size:,} cards':>14}" for size in SIZES))
    for name in results[0]:
        print(f"{name:32}", *(f"{each[name]:>14}" for each in results))


if __name__ == "__main__":
    asyncio.run(main())
