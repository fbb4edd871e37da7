"""Sends webhooks at a steady rate, and kills the gateway: `python -m tests.benchmarks.webhooks [--seconds N]`.

The events are 1 kB each, for 20 alerts that keep firing, and each alert's runs report to one room. Meanwhile someone
asks one question after another in private. Exits 1 if the gateway falls behind, if chat slows down too much, or if an
event that was answered is lost or never dealt with.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import aiohttp

from tests.benchmarks.bystander import MAX_ADDED_MS, SPEED, wait_of
from tests.world.rig import until
from tests.world.webhooks import WebhookSender, github_headers
from tests.world.world import World

EVENTS_PER_SECOND = 500
ALERTS = 20
MAX_ANSWER_MS = 500  # for 99 in 100; a gateway that cannot keep up passes this within seconds


class Answer(NamedTuple):
    status: int
    ms: float  # from when the event was due to be sent


async def send_steadily(url, numbers):
    """Return the answers by the numbers of their events."""
    answered, began = {}, time.perf_counter()

    async def send(number, due):
        body = json.dumps({"alert": number % ALERTS, "number": number, "detail": "x" * 1000}).encode()
        with contextlib.suppress(aiohttp.ClientError):
            async with client.post(url, data=body, headers=github_headers(body, sender_id=f"e{number}")) as response:
                if response.ok:
                    answered[number] = Answer(response.status, (time.perf_counter() - due) * 1000)

    async with aiohttp.ClientSession() as client, asyncio.TaskGroup() as requests:
        for index, number in enumerate(numbers):
            due = began + index / EVENTS_PER_SECOND
            await asyncio.sleep(due - time.perf_counter())
            requests.create_task(send(number, due))
    return answered


async def measure_load(world, url, count):
    ben = world.member()
    usual = statistics.median([await wait_of(ben) for _ in range(10)])
    load, waits = asyncio.create_task(send_steadily(url, range(count))), []
    while not load.done():
        began = time.perf_counter()
        await ben.asks("ping")
        waits.append((time.perf_counter() - began) * 1000)
    times = [answer.ms for answer in (await load).values()]
    slow, added = statistics.quantiles(times, n=100)[98], statistics.median(waits) - usual
    print(f"{len(times)} of {count} events answered at {EVENTS_PER_SECOND} a second")
    print(f"answer: median {statistics.median(times):.0f} ms, 99th percentile {slow:.0f} ms")
    print(f"chat: usually {usual:.0f} ms; meanwhile median {statistics.median(waits):.0f} ms, max {max(waits):.0f} ms")
    return len(times) == count and slow <= MAX_ANSWER_MS and added <= MAX_ADDED_MS


async def measure_kill(world, sender, url, first):
    """Kill the gateway in the middle of a second's events. After the restart, send them all again."""
    numbers = range(first, first + EVENTS_PER_SECOND)
    load = asyncio.create_task(send_steadily(url, numbers))
    await until(lambda: world.rows("SELECT max(id) FROM webhook_events")[0][0] > numbers[len(numbers) // 2])
    await world.crash(between_sends=False)
    answered = await load
    await world.start()
    await sender.send("alerts", {}, sender_id="e0")
    repeats = await send_steadily(url, numbers)
    lost = [number for number in answered if repeats[number].status != HTTPStatus.OK]  # not known as a duplicate
    states = await sender.outcomes()
    print(f"kill: {len(answered)} answered before it, {len(lost)} lost")
    print(f"in all: {numbers.stop} sent, {len(states)} stored, as {dict(Counter(states))}")
    return not lost and len(states) == numbers.stop and "failed" not in states


async def main(seconds):
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder), forked=True, speed=SPEED) as world:
            route = {"deliver": f"telegram:{world.group().chat}", "key": "{alert}", "prompt": "Alert {alert}"}
            sender, count = WebhookSender(world, alerts=route), seconds * EVENTS_PER_SECOND
            world.configure(message_limits={"per_minute": 100_000}, webhook={"rate_limit": 1000})
            await sender.send("none", {})
            url = f"{sender.url}/webhooks/alerts"
            met = [await measure_load(world, url, count), await measure_kill(world, sender, url, count)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=5)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
