"""The web page's calls and an outside agent's, each against a real server process, on a small and a large board.

python -m tests.benchmarks.dashboard
"""

import asyncio
import json
import statistics
import time

import aiohttp
import psutil

from tests.benchmarks.board import board_world, cpu_seconds, megabytes
from tests.world.dashboard import Site, outside_agent

SIZES = (100, 100_000)
REPEATS = 15
# Eight in ten are done, one is ready and one is in triage.
FILL = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
    INSERT INTO cards (id, board, title, body, assignee, status, priority, created_at, completed_at)
    SELECT printf('t_%08x', n), 'default', 'Card number ' || n, printf('%300s', 'Details'), 'coder',
        CASE n % 10 WHEN 0 THEN 'ready' WHEN 1 THEN 'triage' ELSE 'done' END, n % 3, n, n FROM numbers
"""
CARD = "t_00000002"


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
            "page: the dispatchers": await timed(process, lambda: site.call("kanban dispatchers")),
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
            await kanban.sql(FILL, size)
            results.append(await page(kanban) | await agent(world))
    print(f"{'Median ms (mean server CPU)':32}", *(f"{f'{size:,} cards':>14}" for size in SIZES))
    for name in results[0]:
        print(f"{name:32}", *(f"{each[name]:>14}" for each in results))


if __name__ == "__main__":
    asyncio.run(main())
