"""The speed of a large download through the proxy, and how long a chat waits for its answers meanwhile.

The gateway is a process of its own. The web server, the platform and the model share this one.
"""

import asyncio
import itertools
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

import uvloop

from core.network.certificates import CertificateAuthority
from tests.world.model import call, say
from tests.world.world import World

MEGABYTES = 1000
HOST = "127.0.0.2"


def serve_downloads(listener, context):
    """Answer each connection with a large file. A thread does it, so that the simulators are not held up."""
    while True:
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (MEGABYTES * 10**6))
            for _ in range(MEGABYTES):
                connection.sendall(bytes(10**6))


def start_server(authority):
    listener = socket.create_server((HOST, 0))
    threading.Thread(target=serve_downloads, args=(listener, authority.server_context(HOST)), daemon=True).start()
    return f"{HOST}:{listener.getsockname()[1]}"


async def answer_times(people, keep_going):
    """Return the milliseconds until each answer. People take turns, so that no chat's rate limit is reached."""
    times = []
    while keep_going(times):
        began = time.perf_counter()
        await next(people).asks("hello")
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.1)
    return f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms, of {len(times)}"


async def main():
    authority = CertificateAuthority()
    read, tunnelled = start_server(authority), start_server(authority)
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder), process=True) as world:
            Path(folder, "ca.pem").write_text(authority.pem)
            world.environ["SSL_CERT_FILE"] = f"{folder}/ca.pem"
            world.configure(proxy={"download_hosts": [read], "extra_allowed_hosts": [tunnelled]})

            def reply(request):
                if "https://" in request.last:
                    command = f"curl -sS -o /dev/null -w 'speed %{{speed_download}}' {request.last.split()[-1]}"
                    return call("terminal", command=command)
                return say(request.last if request.last.startswith("speed") else "Hello.")

            world.model.always(reply)
            people = itertools.cycle([world.member(f"member{number}") for number in range(40)])
            await next(people).asks("hello")
            print("answers with no download:", await answer_times(people, lambda times: len(times) < 20))
            admin = world.admin()
            for name, host in (("requests read, as for a default host", read), ("tunnelled", tunnelled)):
                await admin.says(f"fetch https://{host}")
                result = asyncio.create_task(admin.sees("speed "))
                times = await answer_times(people, lambda _, result=result: not result.done())
                speed = float(result.result().text.split()[1]) / 1e6
                print(f"{MEGABYTES} MB over HTTPS, {name}: {speed:.0f} MB/s; answers meanwhile: {times}")


if __name__ == "__main__":
    uvloop.run(main())
