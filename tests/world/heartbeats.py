"""Fires a heartbeat, also of a gateway that runs in another process."""

from core.cron.notifier import jobs_notifier
from gateway.config.profiles import find_home
from gateway.wiring import Wiring


async def make_heartbeat_due(world, prompt):
    """Let the interval of the heartbeat with this prompt pass."""

    def go_back(tx):
        session = tx.value("UPDATE heartbeats SET next_at = 1 WHERE instr(work, ?) RETURNING session", prompt)
        tx.run("UPDATE sessions SET active_at = 1 WHERE id = ?", session)

    async with Wiring(find_home(world.environ), world.environ) as services:
        await services.db.write(go_back)
        jobs_notifier(services).notify()
