"""One pass of a crash sweep."""

import asyncio
import signal


async def play_with_kill_at(world, step, play):
    """Await `play()` while the gateway kills itself at this step and is restarted. Return whether it survived."""
    world.gateway.fatal_step = step
    await world.gateway.start()
    first_end, restarter = world.gateway.ended, asyncio.create_task(_restart_if_killed(world))
    await play()
    await world.settled()
    if survived := not first_end.done():
        restarter.cancel()
    else:
        await restarter
        await world.settled()
    await world.gateway.kill()
    return survived


async def _restart_if_killed(world):
    assert int(await asyncio.shield(world.gateway.ended)) == -signal.SIGKILL
    await world.gateway.start()
