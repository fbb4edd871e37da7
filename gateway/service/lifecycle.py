"""The life cycle of a long-lived process: its instance lock, signals, logs and status reports."""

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
from gateway.service import logs, resources
from gateway.service.instance import Instance, claim, has_lost_files

log = logging.getLogger(__name__)

FILE_CHECK_SECONDS = 5


async def run_service(services: Services, work: Callable[[], Awaitable[None]]) -> int:
    """Run `work` as a long-lived process, and return the exit code.

    It must return soon after a stop is requested through `services.lifetime`.
    """
    services.home.create()
    _make_private(services.home.root)
    resources.raise_descriptor_limit()
    resources.return_large_buffers()
    resources.start_worker_threads()
    if services.host.is_gateway:
        resources.freeze_loaded_code()  # now too, or loading the settings and the platforms causes a full collection
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, services.lifetime.stop)
    loop.add_signal_handler(signal.SIGUSR1, services.lifetime.stop, RESTART_EXIT_CODE)
    loop.add_signal_handler(signal.SIGHUP, _reload, services)
    reporter = StatusReporter(services)
    with claim(services.home, services.host.name, reporter.instance):
        logs.start(services)
        faulthandler.enable()  # the watchdog's SIGABRT then shows where the loop hung
        await services.db.all("SELECT 1")  # a database that cannot be opened must stop the start
        services.tasks.start(reporter.serve())
        if not services.host.suffix:  # a process with a suffix is not found by name, and ends with its work
            services.tasks.start(_restart_if_files_are_lost(services))
        try:
            if services.host.is_gateway:
                _ = services.adapters  # imports the platforms' libraries, which are most of what is frozen
                resources.freeze_loaded_code()
            await work()
        except UserError:
            raise
        except Exception:
            log.exception("The %s failed", services.host.name)  # Python's default traceback would show secrets
            return 1
        log.info("The %s has stopped", services.host.name)
    return services.lifetime.exit_code


def restart_process(environ: Mapping[str, str], argv: Sequence[str]) -> None:
    """Replace this process with a new one. Under systemd, return instead: the exit code makes systemd restart it."""
    if "NOTIFY_SOCKET" not in environ:
        program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]  # the script, or `-m talaria`
        os.execv(sys.executable, [sys.executable, *program, *argv])


def notify_systemd(environ: Mapping[str, str], message: str) -> None:
    """Send an `sd_notify` message, if the process runs under systemd."""
    if address := environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # systemd's notation for an abstract socket
            address = "\0" + address[1:]
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)


def current_status(services: Services, instance: Instance) -> Instance:
    """Return `instance` with the process's present state and its connection to each platform."""
    connections = services.get(Connections).by_platform.values() if services.host.is_gateway else ()
    return replace(
        instance,
        state="stopping" if services.lifetime.stopping.is_set() else "running",
        bots={connection.platform: connection.bot_name for connection in connections if not connection.problem},
        troubles={connection.platform: connection.problem for connection in connections if connection.problem},
    )


def _make_private(folder: Path) -> None:
    """Restrict a home folder to its owner, since one that was created by hand is readable by everyone.

    A shared folder such as `/tmp`, another user's folder and the login folder are left alone.
    """
    status = folder.stat()
    if status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX and folder != Path.home():
        folder.chmod(0o700)


async def _restart_if_files_are_lost(services: Services) -> None:
    """Restart if `run` is deleted. Without its files, no other process can find this one or notify it."""
    while not has_lost_files(services.home, services.host.name):  # noqa: ASYNC110
        await asyncio.sleep(FILE_CHECK_SECONDS)
    log.warning("The files in %s were deleted, so the process is restarting", services.home.runtime)
    services.lifetime.stop(RESTART_EXIT_CODE)


def _reload(services: Services) -> None:
    if not services.lifetime.stopping.is_set():
        notify_systemd(services.environ, "RELOADING=1")
        refresh_settings(services)
        logs.set_level(services)
        notify_systemd(services.environ, "READY=1")


class StatusReporter:
    """Reports the process's status to systemd, and to the file that `talaria gateway status` reads."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.instance = Instance(under_systemd="NOTIFY_SOCKET" in services.environ)

    async def serve(self) -> None:
        """Report from start to stop.

        Readiness does not wait for the platforms, or their outage would cause a restart loop.
        """
        services = self._services
        self._report("READY=1")
        log.info("The %s has started, as process %d", services.host.name, self.instance.pid)
        if services.host.is_gateway:
            services.tasks.start(self._report_connection_changes())
        if watchdog_seconds := int(services.environ.get("WATCHDOG_USEC", 0)) / 1e6:
            services.tasks.start(self._ping_watchdog(watchdog_seconds / 2))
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

    def _report(self, *assignments: str) -> None:
        services = self._services
        status = current_status(services, self.instance)
        try:
            status.write_status(services.home, services.host.name)
        except OSError as error:
            log.error("`talaria %s status` will be out of date: %s", services.host.name, error)
        summary: str = status.state
        if status.state == "running" and status.connection_lines:
            summary = "; ".join(status.connection_lines)
        notify_systemd(services.environ, "\n".join((*assignments, f"STATUS={' '.join(summary.split())}")))
