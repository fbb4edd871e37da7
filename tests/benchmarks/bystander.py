"""What one person's worst input costs everyone else: `python -m tests.benchmarks.bystander [PLATFORM…] [--only REGEX]`.

While a fresh gateway handles the input, people in other chats ask one short question after another. The added wait is
the longest of their waits, less the usual one. The simulators share this process, so the time for which they run, or
wait for a core, is not counted. Exits 1 if a figure is over its goal.
"""

import argparse
import asyncio
import itertools
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.world.awkward import AWKWARD_ANSWERS
from tests.world.media import picture
from tests.world.model import call, calls, say
from tests.world.platform import Fault, File
from tests.world.platforms import MAIN_PLATFORMS
from tests.world.world import World

MAX_ADDED_MS, MAX_GROWTH_MB = 100, 150
SPEED = 1000  # so that the bystanders do not wait for rate limits
MAX_ATTACHMENT_MIB = {"telegram": 20, "discord": 25, "slack": 100}
MAX_SENT_MB = {"telegram": 49, "discord": 9, "slack": 49}


def answered_with(*replies):
    def prepare(world):
        world.model.will(*replies, when="the worst")
        return {}

    return prepare


def refusing_files(text):
    def prepare(world):
        world.platform.fail_next("upload", Fault.REFUSED)
        return answered_with(say(text))(world)

    return prepare


def album(world):
    image = picture("large", "JPEG") + bytes(19_000_000)
    return {"files": [File(f"photo{number}.jpg", image, "image/jpeg") for number in range(10)]}


def attachment(world):
    return {"files": [File("data.bin", bytes(MAX_ATTACHMENT_MIB[world.platform.name] * 2**20))]}


def sent_file(world):
    make = call("terminal", command=f"head -c {MAX_SENT_MB[world.platform.name]}000000 /dev/urandom > data.bin")
    return answered_with(make, call("send_file", path="data.bin"))(world)


def checkpoint(world):
    for number in range(10_000):
        (folder := world.workspace / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number}\n" * 60)
    return answered_with(call("write_file", path="note", content="Done."))(world)


def text_file(world):
    world.workspace.mkdir(parents=True, exist_ok=True)
    (world.workspace / "log").write_text("a line\n" * 1_400_000 + "the end")
    edits = [call("patch", path="log", old_string=old, new_string="the start") for old in ("not there", "the end")]
    return answered_with(call("read_file", path="log", offset=1_000_000), *edits)(world)


def web_page(world):
    paragraph = '<div><p>Some <b>words</b> and <a href="/a">a link</a>, in a sentence that goes on.</p></div>'
    world.pages["page"] = f"<html><body><article>{paragraph * 6000}</article></body></html>"
    world.configure(security={"allow_private_urls": True})
    address = f"{world.url}/pages/page"
    world.model.will(call("web_extract", urls=[address]), when="the worst")
    return {"text": address}


# Each prepares the world, and returns what to add to the message.
INPUTS = {
    **{name: answered_with(say(text)) for name, text in AWKWARD_ANSWERS.items()},
    **{f"{name}, no files": refusing_files(AWKWARD_ANSWERS[name]) for name in ("many marks", "long prose")},
    "40,000 chunks": answered_with(say(*"word " * 8000)),
    "1,000 tool calls": answered_with(calls(*[call("todo")] * 1000)),
    "a command's 39 MB of output": answered_with(call("terminal", command="seq 5000000")),
    "a first checkpoint": checkpoint,
    "patching a file of 10 MB": text_file,
    "a web page of 48,000 tags": web_page,
    "the largest sent file": sent_file,
    "the largest attachment": attachment,
    "ten images of 19 MB": album,
}


def memory_mb(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def busy_seconds():
    """Return how long this thread has run, or has waited for a core."""
    return time.thread_time() + int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9


async def wait_of(person):
    """Ask one question, and return the milliseconds until its answer, without this process's own work."""
    began, busy = time.perf_counter(), busy_seconds()
    await person.asks("ping")
    return (time.perf_counter() - began - (busy_seconds() - busy)) * 1000


async def measure(folder, platform, prepare):
    """Return the added wait in milliseconds and the growth of the gateway's memory in MB."""
    async with World(folder, platform, forked=True, speed=SPEED) as world:
        world.configure(message_limits={"per_minute": 100_000})
        bystanders, ana = itertools.cycle([world.member(f"user{number}") for number in range(10)]), world.admin()
        await ana.asks("hello")
        usual = statistics.median([await wait_of(next(bystanders)) for _ in range(30)])
        pid, extras = world.gateway.pid, prepare(world)
        os.sync()  # or the gateway's commits would wait for the files that were just prepared
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        before = memory_mb(pid, "VmRSS")

        await ana.says(f"the worst 🙂 {extras.pop('text', '')}", **extras)
        handled, waits = asyncio.create_task(until_handled(world, ana)), []
        while not handled.done():
            waits.append(await wait_of(next(bystanders)))
        await handled
        return max(waits) - usual, memory_mb(pid, "VmHWM") - before


async def until_handled(world, person):
    """Wait until the person's second turn has ended, and all of its answer has been sent."""
    query = """
        SELECT (SELECT count(*) FROM runs WHERE json_extract(work, '$.caller.id') = ?1 AND state = 'ended') > 1
        AND NOT EXISTS (SELECT 1 FROM runs WHERE json_extract(work, '$.caller.id') = ?1 AND state != 'ended')
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE failure IS NULL)
    """
    async with asyncio.timeout(120):
        while not world.rows(query, f"{world.platform.name}:{person.id}")[0][0]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def meets_goals(platform, name):
    with tempfile.TemporaryDirectory() as folder:
        added, growth = await measure(Path(folder), platform, INPUTS[name])
    is_met = added <= MAX_ADDED_MS and growth <= MAX_GROWTH_MB
    print(f"{platform:9} {name:28} {added:6.0f} ms {growth:5.0f} MB", "" if is_met else " over", flush=True)
    return is_met


async def main(platforms, only):
    met = [await meets_goals(platform, name) for platform in platforms for name in INPUTS if re.search(only, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("platforms", nargs="*", default=MAIN_PLATFORMS)
    parser.add_argument("--only", default="", help="the inputs whose name matches this regular expression")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
