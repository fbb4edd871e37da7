"""What a long-lived process owes the system: one instance, signals, logs, and word of how it is doing."""

import asyncio
import contextlib
import faulthandler
import logging
import os
import signal
import socket
import stat
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from core.base.errors import UserError
from core.base.lifetime import RESTART_EXIT_CODE
from core.chat.connections import Connections
from core.services import Services
from core.sessions.admins import refresh_settings
from gateway.service import logs
from gateway.service.instance import Instance, claim

log = logging.getLogger(__name__)


async def run_service(services: Services, work: Callable[[], Awaitable[None]]) -> int:
    """`work` must return soon after `services.lifetime` ends. Returns the exit code."""
    services.home.create()
    _make_private(services.home.root)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, services.lifetime.stop)
    loop.add_signal_handler(signal.SIGUSR1, services.lifetime.stop, RESTART_EXIT_CODE)
    loop.add_signal_handler(signal.SIGHUP, _reload, services)
    herald = StatusReporter(services)
    with claim(services.home, services.host.name, herald.instance):
        logs.start(services)
        faulthandler.enable()  # the watchdog's SIGABRT then shows where the loop hung
        await services.db.all("SELECT 1")  # a database that cannot be opened must stop the start
        services.tasks.start(herald.serve())
        try:
            await work()
        except UserError:
            raise
        except Exception:
            log.exception("The %s failed", services.host.name)  # Python's own traceback would not be masked
            return 1
        log.info("The %s has stopped", services.host.name)
    return services.lifetime.exit_code


def restart_process(environ: Mapping[str, str], argv: Sequence[str]) -> None:
    """After a restart was asked for. Under systemd this returns, and the exit code has the same effect."""
    if "NOTIFY_SOCKET" not in environ:
        program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]  # the script, or `-m talaria`
        os.execv(sys.executable, [sys.executable, *program, *argv])


def notify_systemd(environ: Mapping[str, str], message: str) -> None:
    if address := environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def current_status(services: Services, instance: Instance) -> Instance:
    connections = services.get(Connections).by_platform.values() if services.host.is_gateway else ()
    return replace(
        instance,
        state="stopping" if services.lifetime.stopping.is_set() else "running",
        bots={each.platform: each.bot_name for each in connections if not each.problem},
        troubles={each.platform: each.problem for each in connections if each.problem},
    )


def _make_private(folder: Path) -> None:
    """One that was made by hand is open to all. A shared or a login folder is not ours to close."""
    status = folder.stat()
    if status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX and folder != Path.home():
        folder.chmod(0o700)


def _reload(services: Services) -> None:
    if not services.lifetime.stopping.is_set():
        notify_systemd(services.environ, "RELOADING=1")
        refresh_settings(services)
        logs.set_level(services)
        notify_systemd(services.environ, "READY=1")


class StatusReporter:
    """Keeps systemd and `talaria gateway status` told."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.instance = Instance(under_systemd="NOTIFY_SOCKET" in services.environ)

    async def serve(self) -> None:
        """Readiness does not wait for the platforms, or an outage would become a restart loop."""
        services = self._services
        self._report("READY=1")
        log.info("The %s has started, as process %d", services.host.name, self.instance.pid)
        if services.host.is_gateway:
            services.tasks.start(self._report_connection_changes())
        if interval := int(services.environ.get("WATCHDOG_USEC", 0)) / 2e6:
            services.tasks.start(self._ping_watchdog(interval))
        await services.lifetime.stopping.wait()
        self._report("STOPPING=1")

    async def _report_connection_changes(self) -> None:
        changed = self._services.get(Connections).changed
        while await changed.wait():
            changed.clear()
            self._report()

    async def _ping_watchdog(self, interval: float) -> None:
        while True:
            notify_systemd(self._services.environ, "WATCHDOG=1")
            await asyncio.sleep(interval)

    def _report(self, *news: str) -> None:
        services = self._services
        now = current_status(services, self.instance)
        try:
            now.write_status(services.home, services.host.name)
        except OSError as error:
            log.error("`talaria %s status` will be out of date: %s", services.host.name, error)
        status = "; ".join(now.connection_lines if now.state == "running" else ()) or now.state
        notify_systemd(services.environ, "\n".join((*news, f"STATUS={' '.join(status.split())}")))
