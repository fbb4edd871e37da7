"""`/healthz` and `/metrics`."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from core.chat.connections import Connections
from tests.world.host import free_port
from tests.world.model import Gate, say
from tests.world.platform import Fault
from tests.world.rig import PATIENCE_SECONDS, until

on_telegram = pytest.mark.platforms("telegram")


@on_telegram
async def test_health_and_metrics(world):
    port = free_port()
    world.configure(monitoring={"port": port}, prices={world.model.config()["default"]: {"input": 1, "output": 2}})
    world.configure(auxiliary={"title_generation": {"enabled": False}}, streaming={"enabled": False})
    ana, gate = world.admin(), Gate()
    world.model.will(say(gate, "Done."))
    world.platform.fail_next("send", Fault.THROTTLED)

    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE_SECONDS
    ) as client:

        async def metrics():
            families = text_string_to_metric_families((await client.get("/metrics")).text)
            return {
                (each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples
            }

        await ana.says("hi")
        await gate.reached()
        assert (await metrics())["talaria_queue_depth", "running"] == 1
        gate.open()
        await ana.sees("Done.")
        await world.settled()
        await metrics()
        await world.services.db.run("DELETE FROM runs")
        now = await metrics()
        ((tokens, dollars),) = world.rows("SELECT input + output, dollars FROM spending")
        assert sum(count for key, count in now.items() if key[0] == "talaria_tokens_total") == tokens
        assert sum(count for key, count in now.items() if key[0] == "talaria_cost_dollars_total") == dollars > 0
        assert now["talaria_turn_seconds_count", "done"] == now["talaria_throttles_total", "telegram"] == 1

        assert (await client.get("/healthz")).status_code == 200
        world.platform.api.rival = True
        await world.platform.drop_connections()
        await until(lambda: "polling" in world.services.get(Connections).by_platform["telegram"].problem)
        unhealthy = await client.get("/healthz")
        assert (unhealthy.status_code, "polling with this token" in unhealthy.text) == (503, True)
