import asyncio

from core.base.retry import Backoff, backoff_delay
from core.storage.tasks import check_repeatedly
from tests.world.rig import until


def test_delays_double_up_to_the_maximum_and_start_again_after_a_reset():
    backoff = Backoff(0.5, 3)
    assert [backoff.next_delay() for _ in range(5)] == [0.5, 1, 2, 3, 3]
    backoff.reset()
    assert backoff.next_delay() == 0.5


def test_a_very_long_outage_does_not_overflow_the_delay():
    assert backoff_delay(10**6, 0.25, 30) == 30


def test_jitter_shortens_a_delay_by_at_most_a_quarter():
    delays = {Backoff(4, jitter=True).next_delay() for _ in range(50)}
    assert len(delays) > 1
    assert all(3 <= delay <= 4 for delay in delays)


async def test_a_check_runs_again_after_its_delay_after_any_event_and_after_an_event_during_it():
    first, second, checks = asyncio.Event(), asyncio.Event(), []

    async def check():
        checks.append(first.is_set() or second.is_set())
        if len(checks) == 2:
            first.set()
        return 0.001 if len(checks) == 1 else None

    checking = asyncio.create_task(check_repeatedly(check, first, second))
    await until(lambda: len(checks) == 3)
    second.set()
    await until(lambda: len(checks) == 4)
    checking.cancel()
    await asyncio.wait([checking])
    assert checks == [False] * 4
