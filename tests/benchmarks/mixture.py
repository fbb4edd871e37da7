"""What a mixture adds to its slowest reference plus its aggregator, and what one model call costs in CPU."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

from core.models.model import Payer
from core.platforms.audience import Audience
from core.sessions import sessions
from tests.world.model import say
from tests.world.model_rig import MODES, model_rig

ROUNDS = 40
PAUSES = {"a": 0.02, "b": 0.05, "c": 0.1, "writer": 0.05}  # seconds


async def added_milliseconds(rig, **settings):
    models = [{"provider": "custom", "model": name} for name in PAUSES]
    rig.configure(moa={"presets": {"deep": {"reference_models": models[:3], "aggregator": models[3]}}}, **settings)
    rig.model.always(lambda request: say(PAUSES[request.model], *["Some advice. "] * 20))
    session = await rig.services.db.write(lambda tx: sessions.create(tx, "ana", Audience.person("ana")))
    added = []
    for run in range(ROUNDS + 1):
        began = time.perf_counter()
        await rig.ask(payer=Payer("ana", session, run), choice={"model": "deep"})
        added.append(1000 * (time.perf_counter() - began - PAUSES["c"] - PAUSES["writer"]))
    return added[1:]  # the first round also imports and connects


async def call_milliseconds(rig, mode):
    rig.configure(mode=mode)
    rig.model.always(lambda request: say(*["word "] * 20))
    await rig.ask()
    began = time.process_time()
    for _ in range(ROUNDS):
        await rig.ask(system="Be brief. " * 1000)
    return 1000 * (time.process_time() - began) / ROUNDS


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with model_rig(Path(folder)) as rig:
            print("The scripted server shares this process, so its own work is in every figure.")
            for name, settings in (("", {}), (" under a budget", {"budgets": {"daily": {"tokens": 10**9}}})):
                added = await added_milliseconds(rig, **settings)
                median, high = statistics.median(added), statistics.quantiles(added, n=10)[-1]
                print(f"A mixture of three{name} adds {median:.1f} ms (median), {high:.1f} ms (90th percentile)")
            for mode in MODES:
                print(
                    f"A call in {mode}, 10 kB in and 20 chunks out: {await call_milliseconds(rig, mode):.1f} ms of CPU"
                )


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())
