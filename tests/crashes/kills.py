"""One pass of a crash sweep."""

import asyncio
import signal


async def play_with_kill_at(world, step, play):
    """Await `play()` while the gateway kills itself at this step and is restarted. Return whether it survived.

    The steps count from now, or from its start if it is down. It is left running, and so serves the next pass too.
    """
    world.gateway.die_at_step(step)
    if world.state != "up":
        await world.gateway.start()
        world.state = "up"
    restarter = asyncio.create_task(_restart_once_killed(world))
    try:
        await play()
        if not world.gateway.has_reached_fatal_step:
            await world.settled()
        if not world.gateway.has_reached_fatal_step:
            return True
        await restarter
        await world.settled()
        return False
    finally:
        restarter.cancel()


async def _restart_once_killed(world):
    assert int(await asyncio.shield(world.gateway.ended)) == -signal.SIGKILL
    await world.platform.drop_connections()
    await world.start()
