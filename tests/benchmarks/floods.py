"""Many people ask at once, at the platforms' real rates: `python -m tests.benchmarks.floods [PLATFORM…]`.

The gateway is a real process with default settings. The least time is worked out from the simulator's limits, not from
those that the adapter states. Exits 1 on a 429, an inexact answer, or a time over 1.2 times the least.
"""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.world.model import say
from tests.world.people import CURSOR
from tests.world.platforms import MAIN_PLATFORMS
from tests.world.world import World

WORDS, WORD_SECONDS = 23, 0.05
MODEL_SECONDS = WORDS * WORD_SECONDS
GOAL = 1.2
SHORT_SECONDS = 3  # a scenario this short measures the CPU and not the rate limits, so it gets this much extra
REST_SECONDS = 3.5  # for the warm-up's calls to leave the short windows
# A hundred are within Slack's rate of sends but not its rate of edits, so there a preview could hold up an answer.
SCENARIOS = (("one group", 10), ("private chats", 100), ("private chats", 500))
SLACK_SCENARIOS = (
    ("new threads", 10),
    ("new threads", 40),
)  # where answers are streams, of which it allows 20 a minute


def least_seconds(platform, scenario, people):
    """Return the shortest possible time: the model's, plus the wait until the rate limits allow the last message."""

    def windows(count, seconds):
        return (people - 1) // count * seconds

    in_group, in_private = {
        "telegram": (max(people - 3, windows(20, 60)), windows(30, 1)),
        "discord": (windows(5, 5), windows(50, 1)),
        "slack": (people - 3, windows(300, 60)),
    }[platform]
    if scenario == "new threads":  # a stream is not counted as a post
        return MODEL_SECONDS + max(0, people - 20 - 3)
    return MODEL_SECONDS + (in_group if scenario == "one group" else in_private)


def words_of(number):
    return [f"q{number}w{position} " for position in range(WORDS)]


def answer(request):
    words = words_of(re.findall(r"question (\d+)", request.last)[-1])  # the room's other questions come first
    return say(*(chunk for word in words for chunk in (WORD_SECONDS, word)))


class Answers:
    """The answers that one platform is to show from now on. `askers` gives each question's number and its person."""

    def __init__(self, platform, askers):
        self._platform, self._before = platform, len(platform.messages)
        self._wanted = Counter((person.room.chat, "".join(words_of(number)).strip()) for number, person in askers)

    async def wait(self, began, least):
        """Return the seconds from `began` until all are shown, or until it is clear that some will not be."""
        while not self._is_complete() and time.monotonic() - began < 3 * least + 70:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return time.monotonic() - began

    async def report(self, label, took, least):
        """Print the figures, and return whether each answer came exactly once, with no 429."""
        await asyncio.sleep(1)  # a repeat would come after the last answer
        platform, count = self._platform, self._wanted.total()
        exact, extra = (self._wanted & self._shown()).total(), len(platform.messages) - self._before - count
        refused, platform.violations = platform.violations, []
        print(
            f"{label} exact {exact:3}  extra {extra}  429s and refusals {len(refused)}"
            f"  {took:5.1f} s  least {least:5.1f} s  {took / least:.2f}×",
            *sorted(set(refused))[:3],
            flush=True,
        )
        return exact == count and not extra and not refused

    def _is_complete(self):
        return len(self._platform.messages) - self._before >= len(self._wanted) and not self._wanted - self._shown()

    def _shown(self):
        new = self._platform.messages[self._before :]
        return Counter((each.chat, each.text) for each in new if not each.streaming and CURSOR not in each.text)


async def flood(folder, name, scenario, count):
    async with World(folder, name, process=True) as world:
        platform, room = world.platform, world.group()
        world.configure(streaming={"edit_interval": None, "buffer_threshold": None})
        world.configure_platform(allow_all_users=True)
        if scenario == "new threads":
            world.configure_platform(reply_in_thread=True)
        world.model.always(answer)
        people = [(world if scenario == "private chats" else room).stranger(f"user{number}") for number in range(count)]
        await world.admin().asks(f"question {count}")
        await asyncio.sleep(REST_SECONDS)

        answers, began = Answers(platform, enumerate(people)), time.monotonic()
        for number, person in enumerate(people):
            await person.says(f"@talaria question {number}")
        least = least_seconds(name, scenario, count)
        took = await answers.wait(began, least)
        is_right = await answers.report(f"{name:9} {count:3} in {scenario:14}", took, least)
    return is_right and took <= (GOAL * least if least > SHORT_SECONDS else least + SHORT_SECONDS)


async def main(platforms):
    passed = []
    for name in platforms:
        for scenario, count in SCENARIOS + SLACK_SCENARIOS if name == "slack" else SCENARIOS:
            with tempfile.TemporaryDirectory() as folder:
                passed.append(await flood(Path(folder), name, scenario, count))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:] or MAIN_PLATFORMS)))
