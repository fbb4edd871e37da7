"""Times a card's checkout and its publishing, against a real Gitea: `python -m tests.benchmarks.repositories`.

The checkout lasts from the command to the worker's first request to the model. Publishing lasts from there to the link
in the chat, and includes Gitea's own work. The first card on a repository also fills the mirror. Exits 1 if a later
card is too slow.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.world.gitea import Gitea
from tests.world.host import find_program
from tests.world.model import call, calls
from tests.world.rig import until
from tests.world.world import World

LATER_CARDS = 2
FILE_BYTES = 2000


class Size(NamedTuple):
    name: str
    files: int
    commits: int  # after the first, each changes five files
    max_seconds: float  # for a later card's checkout, and for its publishing


SIZES = (Size("small", 100, 100, 5), Size("large", 20_000, 5_000, 20))


def history(size):
    """Yield the input of `git fast-import`."""
    generator = random.Random(0)
    for commit in range(size.commits):
        yield f"commit refs/heads/work\ncommitter A <a@example.com> {commit} +0000\ndata 1\n.\n"
        for file in generator.sample(range(size.files), 5) if commit else range(size.files):
            content = generator.randbytes(FILE_BYTES // 2).hex()
            yield f"M 644 inline {file % 200}/{file}.txt\ndata {FILE_BYTES}\n{content}\n"


def fill(shop, size, folder):
    """Push a history to the branch `work`, and return its size in bytes."""
    git = ["git", "--git-dir", folder]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input="".join(history(size)), text=True, check=True)
    url = shop.url.replace("//", f"//bot:{shop.server.token}@")
    subprocess.run([*git, "-c", "http.proxy=", "push", "--quiet", url, "work"], check=True, capture_output=True)
    return sum(pack.stat().st_size for pack in folder.glob("objects/pack/*.pack"))


async def time_card(world, ana):
    requests, links = len(world.model.requests), sum("Draft pull request" in text for text in ana.room.texts)
    began = time.perf_counter()
    await ana.says("/kanban create Fix --repo shop --assignee default")
    await until(lambda: len(world.model.requests) > requests, 300)
    checked_out = time.perf_counter()
    await until(lambda: sum("Draft pull request" in text for text in ana.room.texts) > links, 300)
    return checked_out - began, time.perf_counter() - checked_out


async def measure(gitea, size, folder):
    shop = gitea.new_repository()
    megabytes = fill(shop, size, folder / "source") / 1e6
    async with World(folder, forked=True) as world:
        shop.add_to(world, base="work")
        world.configure(checkpoints={"enabled": False})  # a worker's checkpoint is its own cost, on any folder
        edit = calls(call("write_file", path="fix.txt", content="Fixed"), call("kanban_complete", summary="Done."))
        world.model.always(lambda request: edit)
        ana = world.admin()
        await ana.asks("/whoami")
        first, *later = [await time_card(world, ana) for _ in range(1 + LATER_CARDS)]
    checkout, publishing = map(statistics.mean, zip(*later, strict=True))
    print(f"{size.name}: {size.files:,} files, {size.commits:,} commits, {megabytes:.1f} MB packed")
    print(f"  checkout: {first[0]:.2f} s at first, then {checkout:.2f} s; publishing: {publishing:.2f} s", flush=True)
    return max(checkout, publishing) <= size.max_seconds


async def main():
    if not find_program("gitea"):
        print("Skipped: gitea is not installed.")
        return 0
    met = []
    with Gitea() as gitea:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                met.append(await measure(gitea, size, Path(folder)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
