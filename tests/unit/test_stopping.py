"""A part that misses its cancellation keeps the process from ever stopping."""

import asyncio

import pytest

from core.cron import scheduler
from core.delegation import watchdog
from gateway.config.profiles import find_home
from gateway.wiring import Wiring


@pytest.mark.parametrize(
    ("module", "serve"),
    [(scheduler, scheduler.run_scheduler), (watchdog, lambda services: watchdog.SubagentWatchdog(services).serve())],
    ids=["scheduler", "warden"],
)
@pytest.mark.parametrize("ticks", range(4))
async def test_a_part_that_is_cancelled_just_as_it_is_rung_stops(tmp_path, monkeypatch, module, serve, ticks):
    async def rest_a_minute(_):
        await asyncio.sleep(0)
        return 60

    async def pass_time(ticks):
        for _ in range(ticks):
            await asyncio.sleep(0)

    environ = {"TALARIA_HOME": str(tmp_path)}
    async with Wiring(find_home(environ), environ) as services:
        doorbell = module.notifier(services)
        monkeypatch.setattr(module, "doorbell", lambda _: doorbell)
        monkeypatch.setattr(module, "persistently", rest_a_minute)
        part = asyncio.create_task(serve(services))
        await pass_time(10)
        doorbell.notify_local()
        await pass_time(ticks)
        part.cancel()
        await pass_time(10)
        assert part.cancelled()
