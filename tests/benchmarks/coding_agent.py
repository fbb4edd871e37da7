"""What Talaria adds to a coding agent's work: `python -m tests.benchmarks.coding_agent`.

The agent is the scripted one, which does nothing of its own, so all the time is taken to be Talaria's.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.world.coding_agents import ScriptedAgent
from tests.world.rig import until
from tests.world.world import World

CARDS = 7
WORKLOADS = {  # the agent's turn, and how many times it does the thing
    "a streamed piece of text": ("for _ in range(5000): say('word ')", 5000),
    "a tool call": (
        "for n in range(200): update('tool_call', toolCallId=str(n), title='Read', status='completed')",
        200,
    ),
    "a request for permission that the guard passes": ("for _ in range(200): ask('execute', command='make')", 200),
    "a model call": ("for _ in range(200): call_model()", 200),
}


async def work_a_card(world, agent, turn):
    """Return the milliseconds from a card's creation to its completion, and those of the gateway's CPU."""
    agent.will(f"{turn}\nsay('Done.')")
    gateway = psutil.Process(world.gateway.process.pid)
    cpu = sum(gateway.cpu_times()[:2])
    card = (await world.cli("kanban", "create", "Work", "--assignee", "default", "--json")).json["id"]
    began = time.perf_counter()
    await until(lambda: world.rows("SELECT 1 FROM cards WHERE id = ? AND status = 'done'", card, file="kanban.db"), 60)
    return (time.perf_counter() - began) * 1000, (sum(gateway.cpu_times()[:2]) - cpu) * 1000


async def main(folder):
    async with World(folder, process=True) as world:
        agent = ScriptedAgent(world)
        world.configure(**agent.profile_settings, acp_approvals="risky", agent={"max_turns": 1000})
        await world.start()
        await work_a_card(world, agent, "ask('execute', command='make'); call_model()")  # loads the modules
        times, cpus = zip(*[await work_a_card(world, agent, "pass") for _ in range(CARDS)], strict=True)
        base = statistics.mean(cpus)
        print(f"A card, from created to done: {statistics.median(times):.0f} ms, with {base:.0f} ms of CPU")
        for name, (turn, count) in WORKLOADS.items():
            _, cpu = await work_a_card(world, agent, turn)
            print(f"CPU for {name}: {(cpu - base) / count:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
