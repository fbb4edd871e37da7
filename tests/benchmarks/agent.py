"""What preparing a turn costs as sessions, history, skills and MCP tools grow.

python -m tests.benchmarks.agent
"""

import contextlib
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop

from core.agent.prompt import PromptBuilder
from core.models.messages import Assistant, User
from core.platforms.audience import TERMINAL, Audience
from core.platforms.types import OPERATOR
from core.runs.execution import Execution
from core.runs.run import Run, RunSpec, RunState, SourceKind
from core.sessions import sessions, transcript
from core.tools.registry import ToolRegistry
from tests.world.shortcuts import prompt_for, put, skill
from tests.world.world import World

ROUNDS = 40
WORDS = "The deck oven holds four trays of twelve, and flour comes on Tuesdays. " * 3


@contextlib.asynccontextmanager
async def started(**settings):
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            world.configure(**settings)
            world.hi = await prompt_for(world.admin())
            await world.settled()
            yield world


def add_session(world, tx, messages, owner=OPERATOR.id):
    session = sessions.create(tx, owner, Audience.person(owner))
    for number in range(messages):
        transcript.append(tx, session, None, (User, Assistant)[number % 2](WORDS), world.services.secrets)
    return session


async def cpu(work):
    """Return the median CPU time of `work`, across all threads."""
    times = []
    for _ in range(ROUNDS):
        began = time.process_time()
        await work()
        times.append(1000 * (time.process_time() - began))
    return f"{statistics.median(times):.2f} ms"


async def prepare(world, session):
    """Take a claimed run as far as a model request, before the request is encoded."""
    run = Run(0, session, RunState.RUNNING, RunSpec(SourceKind.CHAT, OPERATOR, User("hi")), None, None, 0, 0)
    execution = await Execution.load(world.services, run)
    tools = await world.services.get(ToolRegistry).tools_for(execution)
    await PromptBuilder(execution, tools).request()
    return execution, tools


async def preparing(world, messages=2):
    db = world.services.db
    unused = [await db.write(partial(add_session, world, messages=2)) for _ in range(ROUNDS)]
    session = await db.write(partial(add_session, world, messages=messages))
    first, later = await cpu(lambda: prepare(world, unused.pop())), await cpu(lambda: prepare(world, session))
    return f"{first} in a new session, {later} in one of {messages} messages"


async def main():
    async with started() as world:
        db = world.services.db
        print("An admin's hi:", len(world.hi.raw), "bytes")
        for messages in (2, 200, 2000):
            print("Few sessions:", await preparing(world, messages))
        await db.write(lambda tx: [add_session(world, tx, 2, f"user{number % 1000}") for number in range(100_000)])
        print("100,000 sessions:", await preparing(world))

    async with started() as world:
        for number in range(500):
            put(world.home / f"skills/kind{number % 20}/skill-{number}/SKILL.md", skill(f"skill-{number}", WORDS))
        print("500 skills:", await preparing(world), "-", len((await prompt_for(world.admin("bo"))).raw), "bytes")

    arguments = ["-P", str(Path(__file__).parents[1] / "world/mcp_server.py")]
    server = {"command": sys.executable, "args": arguments, "env": {"MORE_TOOLS": 292}}
    async with started(mcp_servers={"ledger": server}) as world:
        (ledger,) = await world.services.get(ToolRegistry).mcp.connect(world.services.profile, TERMINAL.id, TERMINAL)
        print(len(ledger.tools), "MCP tools:", await preparing(world), "-", len(world.hi.raw), "bytes")
        _, tools = await prepare(world, await world.services.db.write(partial(add_session, world, messages=0)))
        print("  finding one:", await cpu(partial(tools.search, "records of kind 250")))


if __name__ == "__main__":
    uvloop.run(main())
