"""A background task that misses its cancellation keeps the process from ever stopping."""

import asyncio

import pytest

from core.cron import scheduler
from core.delegation import watchdog
from gateway.config.profiles import find_home
from gateway.wiring import Wiring


@pytest.mark.parametrize(
    ("module", "notifier_name", "serve"),
    [
        (scheduler, "jobs_notifier", scheduler.run_scheduler),
        (watchdog, "notifier", lambda services: watchdog.SubagentWatchdog(services).serve()),
    ],
    ids=["scheduler", "watchdog"],
)
@pytest.mark.parametrize("iterations", range(4))
async def test_a_task_that_is_cancelled_just_as_it_is_notified_stops(
    tmp_path, monkeypatch, module, notifier_name, serve, iterations
):
    async def check_again_in_a_minute(_):
        await asyncio.sleep(0)
        return 60

    async def run_event_loop(iterations):
        for _ in range(iterations):
            await asyncio.sleep(0)

    environ = {"TALARIA_HOME": str(tmp_path)}
    async with Wiring(find_home(environ), environ) as services:
        notifier = getattr(module, notifier_name)(services)
        monkeypatch.setattr(module, notifier_name, lambda _: notifier)
        monkeypatch.setattr(module, "retry_storage", check_again_in_a_minute)
        task = asyncio.create_task(serve(services))
        await run_event_loop(10)
        notifier.notify_local()
        await run_event_loop(iterations)
        task.cancel()
        await run_event_loop(10)
        assert task.cancelled()
