"""`chat -q` against an instant model. Give the path of `hermes` to time it in the same run.

Hermes looks things up on the internet as it starts, so it is run only where loopback is the one network:
`unshare --map-root-user --net sh -c 'ip link set lo up && python -m tests.benchmarks.chat HERMES'`.
"""

import asyncio
import json
import os
import resource
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web

from tests.world.gateways import PROJECT
from tests.world.model import ScriptedModel, say

ROUNDS = 5
ANSWER = "The instant answer."


def cpu_of_children():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


async def seconds(line, environ):
    """Run the command, and return its wall time and CPU time."""
    began, before = time.perf_counter(), cpu_of_children()
    nothing, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *line, env=environ, cwd=environ["HOME"], stdin=nothing, stdout=pipe, stderr=pipe
    )
    out, err = await child.communicate()
    assert ANSWER in out.decode(), (out, err)
    return time.perf_counter() - began, cpu_of_children() - before


def write_home(home, model):
    """Write a home, with the cache files and settings that keep Hermes from waiting on a download."""
    window = {"context_length": 128_000}
    files = {
        "config.yaml": {
            "model": model.config() | window,
            "model_catalog": {"enabled": False},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        },
        "models_dev_cache.json": {"none": {"models": {}}},
        "cache/openrouter_model_metadata.json": {"scripted": window},
        ".update_check": {"ts": time.time(), "ver": "0.19.0", "behind": 0},
    }
    (home / "cache").mkdir(parents=True)
    for name, content in files.items():
        (home / name).write_text(json.dumps(content))


async def main(programs):
    model, app = ScriptedModel(), web.Application()
    model.always(lambda request: say(ANSWER))
    app.add_routes(model.routes())
    await (server := web.AppRunner(app)).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    model.url = f"http://127.0.0.1:{server.addresses[0][1]}"
    with tempfile.TemporaryDirectory() as folder:
        environ = {"PATH": os.defpath, "HOME": folder, "PYTHONPATH": str(PROJECT), "LANG": "C.UTF-8"}
        for name in programs:
            write_home(home := Path(folder, f".{name}"), model)
            environ[f"{name.upper()}_HOME"] = str(home)
        rounds = [
            [await seconds([*program, "chat", "-q", "hi"], environ) for program in programs.values()]
            for _ in range(ROUNDS + 1)
        ]
    await server.cleanup()
    for name, times in zip(programs, zip(*rounds[1:], strict=True), strict=True):  # the first round makes the home
        clock, cpu = map(statistics.median, zip(*times, strict=True))
        print(f"{name:8} chat -q  {clock:5.2f} s, of CPU {cpu:5.2f} s")


if __name__ == "__main__":
    if sys.argv[1:] and [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(__doc__)
    asyncio.run(
        main({"talaria": [sys.executable, "-m", "talaria"]} | ({"hermes": sys.argv[1:]} if sys.argv[1:] else {}))
    )
