"""An idle gateway releases its tasks, files, threads and large objects."""

import asyncio
import gc
import threading

import aiohttp
import psutil
import pytest

from core.models.messages import ToolResult
from tests.world.model import call, say
from tests.world.rig import until
from tests.world.shortcuts import put

PEOPLE = 10  # in each round
POOL_GROWTH = 4  # threads and connections are pooled, and a pool may have grown a little


@pytest.fixture
def no_garbage_collection():
    """An idle gateway may not collect garbage for days, so large objects must be freed without a collection."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.platforms("telegram")
async def test_tasks_files_and_threads_level_off_and_idle_sessions_leave_memory(
    world, no_garbage_collection, monkeypatch
):
    monkeypatch.setattr("core.chat.connections.FIRST_RETRY_SECONDS", 0.01)

    def count_resources():
        return len(asyncio.all_tasks()), psutil.Process().num_fds(), threading.active_count()

    def count_large_objects():
        """Count tool results, and the bodies of requests that hold one."""
        return sum(
            type(each) is ToolResult
            or (type(each) is aiohttp.BytesPayload and "rye and spelt" in each.decode(errors="replace"))
            for each in gc.get_objects()
        )

    notes = put(world.folder / "work/notes", ("rye and spelt " * 5 + "\n") * 300)
    world.configure(terminal={"cwd": str(notes.parent)})
    world.model.always(lambda request: call("read_file", path="notes") if request.last.endswith("read") else say("OK."))
    before, rounds = count_large_objects(), []
    for _ in range(3):
        people = [world.group().admin("ana") for _ in range(PEOPLE)]
        for ana in people:
            await ana.asks("@talaria read")
        await world.platform.drop_connections()
        await until(world.platform.connected.is_set)
        await world.settled()
        rounds.append(count_resources())

    assert all(last <= first + POOL_GROWTH for first, last in zip(rounds[0], rounds[-1], strict=True)), rounds
    assert count_large_objects() <= before
    await people[0].asks("@talaria and now?")
    assert world.model.requests[-1].text.count("rye and spelt") == 1500
