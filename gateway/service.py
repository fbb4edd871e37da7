"""What a long-lived process owes the system: one instance, signals, logs, and word to systemd."""

import asyncio
import contextlib
import faulthandler
import fcntl
import gc
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path

from core.home import Home
from core.lifetime import RESTART
from core.refusal import Refusal
from core.services import Services
from gateway.logs import start_logging


async def run_service(services: Services, work: Callable[[], Awaitable[None]]) -> int:
    """`work` must return soon after `services.lifetime` ends. Returns the exit code."""
    services.home.create()
    with _only_instance(lock_file(services.home, services.host), services.host):
        start_logging(services)
        faulthandler.enable()  # the watchdog's SIGABRT then shows where the loop hung
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, services.lifetime.end)
        loop.add_signal_handler(signal.SIGUSR1, services.lifetime.end, RESTART)
        loop.add_signal_handler(signal.SIGHUP, services.refresh_settings)
        await services.db.all("SELECT 1")  # a database that cannot be opened must stop the start
        services.tasks.start(_keep_systemd_told(services))
        await work()
    return services.lifetime.exit_code


def start_again(environ: Mapping[str, str]) -> None:
    """After a restart was asked for. Under systemd this returns, and the exit code has the same effect."""
    if "NOTIFY_SOCKET" not in environ:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def lock_file(home: Home, host: str) -> Path:
    """It holds the process's id, which means something only while the lock is held."""
    return home.runtime / f"{host}.lock"


def notify(environ: Mapping[str, str], message: str) -> None:
    if address := environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


@contextlib.contextmanager
def _only_instance(path: Path, host: str) -> Iterator[None]:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(
                "A {host} is already running here, as process {pid}.", host=host, pid=path.read_text()
            ) from None
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        yield


async def _keep_systemd_told(services: Services) -> None:
    """Readiness does not wait for the platforms, or an outage would become a restart loop."""
    notify(services.environ, "READY=1")
    gc.freeze()  # what the imports made lives for ever, so no collection need look at it
    gc.enable()
    interval = int(services.environ.get("WATCHDOG_USEC", 0)) / 2e6 or None
    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(services.lifetime.ending.wait(), interval)
            notify(services.environ, "STOPPING=1")
            return
        notify(services.environ, "WATCHDOG=1")
