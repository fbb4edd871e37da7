"""Controls a background gateway or dispatcher, through its systemd unit or else as a detached process."""

import asyncio
import contextlib
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from core.base.errors import UserError
from core.base.host import HostKind
from core.base.text import Phrase, Text, code, lines
from core.commands.command import Arg, Reply
from core.services import Services
from core.settings.profiles import Profile
from gateway.config import files
from gateway.config.profiles import ProfileFiles
from gateway.service import instance, units
from gateway.service.instance import Instance
from gateway.service.logs import DETACHED_VARIABLE, log_file
from gateway.service.units import Unit

START_TIMEOUT_SECONDS = 90
CONNECT_WAIT_SECONDS = 15
STOP_TIMEOUT_SECONDS = 60  # matches the unit's TimeoutStopSec

NO_LINGER_WARNING = Phrase(
    "The service will stop when you log out, and will not start at boot, until you run {command}.",
    command=code("sudo loginctl enable-linger $USER"),
)


# The flags of `gateway install` and `dispatcher install`.
System = Annotated[bool, Arg("a hardened unit that starts at boot; needs root")]
RunAsUser = Annotated[str, Arg("with --system: the home's owner, which must be named if it is root")]
Force = Annotated[bool, Arg("replace a unit that serves another home")]


class Daemon:
    """Starts, stops and inspects one profile's gateway or dispatcher, from another process."""

    def __init__(self, services: Services, kind: HostKind = HostKind.GATEWAY, profile: str = "") -> None:
        self._services, self._kind = services, kind
        self._home = services.home.for_profile(profile or services.home.profile)

    @property
    def running(self) -> Instance | None:
        """The status of the running process, or None if there is none."""
        return instance.find(self._home, self._kind)

    @property
    def unit(self) -> Unit | None:
        """The installed systemd unit, or None if there is none."""
        return units.find_installed(self._home, self._kind, self._services.environ)

    def status(self) -> Reply:
        process, unit = self.running, self.unit
        data = {"profile": self._home.profile, "running": bool(process), "unit": unit and unit.name}
        if process is None:
            message = Phrase("The {host} is not running.", host=self._kind)
            return Reply(message, data | {"state": "stopped", "healthy": False}, exit_code=1)
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(process.started_at))
        details = f"process {process.pid}, since {since}"
        if unit and process.under_systemd:
            details += f", {unit.name}"
        headline = Phrase("The {host} is {state} ({facts}).", host=self._kind, state=process.state, facts=details)
        text = lines(headline, *(f"  {line}" for line in process.connection_lines))
        return Reply(text, data | asdict(process) | {"healthy": process.is_healthy})

    def check_settings(self) -> Profile:
        """Load the settings as a new process would, and raise if they are invalid.

        A running process keeps its last valid settings, so it may be running with files that would stop a start.
        """
        return ProfileFiles(self._home, self._services.environ, self._services.secrets).get(self._home.profile)

    async def start(self) -> Reply:
        """Start the process unless it is running. If it is stopping, wait for it to exit first."""
        await _wait_until(lambda: self._state() != "stopping", STOP_TIMEOUT_SECONDS)
        if self.running:
            return self.status()
        self.check_settings()
        if unit := self.unit:
            with contextlib.suppress(UserError):
                unit.systemctl("reset-failed", unit.name)  # a crash loop may have reached the unit's start limit
            unit.systemctl("start", unit.name)
        else:
            await self._start_detached()
        return await self._status_after_connecting()

    async def stop(self) -> Reply:
        """Stop the process. One that systemd does not manage is killed if it does not exit in time."""
        process, unit = self.running, self.unit
        if unit and (process is None or process.under_systemd):
            unit.systemctl("stop", unit.name)  # even with no process: systemd may be about to restart it
        elif process:
            self._signal(process, signal.SIGTERM)
            if not self._is_our_parent() and not await self._wait_for_exit(process):
                self._signal(process, signal.SIGKILL)
                await self._wait_for_exit(process)
        if process is None:
            return Reply(Phrase("The {host} is not running.", host=self._kind), {"stopped": False})
        return Reply(Phrase("Stopped the {host}.", host=self._kind), {"stopped": True})

    async def restart(self) -> Reply:
        """Signal the process to restart itself. That needs no root, and a foreground process stays in its terminal."""
        if not (old := self.running):
            return await self.start()
        self.check_settings()
        self._signal(old, signal.SIGUSR1)
        if self._is_our_parent():
            return Reply(Phrase("The {host} will restart when this turn ends.", host=self._kind))
        if not await self._wait_for_exit(old):
            await self.stop()
            return await self.start()
        await _wait_until(self._is_ready, START_TIMEOUT_SECONDS)
        return await self._status_after_connecting()

    def reload(self) -> Reply:
        if not (process := self.running):
            return self.status()
        self.check_settings()
        self._signal(process, signal.SIGHUP)
        return Reply(Phrase("Reloaded the settings. A change to a token or a connection needs a restart."))

    async def install(self, system: bool = False, run_as_user: str = "", force: bool = False) -> Reply:
        """Write and enable the systemd unit, and start the process under it."""
        unit, profile = Unit(self._home, self._kind, self._services.environ, system), self.check_settings()
        if (other := self.unit) and other.system != system:
            raise UserError(
                "{file} already runs this {host}. Uninstall it first.", file=str(other.file), host=self._kind
            )
        if unit.file.exists() and not (unit.is_installed or force):
            raise UserError("{file} serves another home. --force replaces it.", file=str(unit.file))
        self._home.create()
        workspace = Path(profile.settings.terminal.cwd)
        user = self._service_user(run_as_user) if system else ""
        text = unit.render(user, writable=[workspace] if workspace.is_absolute() else [])
        unit.systemctl("daemon-reload")  # fails before anything is written if systemd is unreachable
        with _report_permission_error(unit):
            unit.file.parent.mkdir(parents=True, exist_ok=True)
            unit.file.write_text(text)
        unit.systemctl("enable", unit.name)
        await self.stop()
        started = await self.start()
        warnings = list(shell_only_variable_warnings(profile))
        if not system and not unit.is_linger_enabled():
            warnings.insert(0, NO_LINGER_WARNING)
        message = lines(Phrase("Installed {file}.", file=str(unit.file)), started.text)
        return Reply(message, started.data, exit_code=started.exit_code, warnings=tuple(warnings))

    async def uninstall(self) -> Reply:
        if not (unit := self.unit):
            raise UserError("No service is installed for this {host}.", host=self._kind)
        unit.systemctl("disable", "--now", unit.name)
        with _report_permission_error(unit):
            unit.file.unlink()
        unit.systemctl("daemon-reload")
        return Reply(Phrase("Removed {file}. Settings and history are kept.", file=str(unit.file)))

    async def _start_detached(self) -> None:
        self._home.create()
        output = log_file(self._home, self._kind).with_suffix(".out")  # for output from before the log is opened
        output.parent.mkdir(mode=0o700, exist_ok=True)
        environ = {**self._services.environ, "TALARIA_HOME": str(self._home.root), DETACHED_VARIABLE: "1"}
        environ.pop("NOTIFY_SOCKET", None)
        argv = [*units.TALARIA_COMMAND, "-p", self._home.profile, *units.RUN_ARGUMENTS[self._kind]]
        with output.open("w") as output_file:
            child = subprocess.Popen(  # noqa: ASYNC220  (asyncio would kill it when we exit)
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
                env=environ,
                start_new_session=True,
            )
        await _wait_until(lambda: child.poll() is not None or self._is_ready(), START_TIMEOUT_SECONDS)
        if not self._is_ready():
            raise UserError("The {host} did not start. {cause}", host=self._kind, cause=output.read_text().strip())

    async def _status_after_connecting(self) -> Reply:
        """Wait briefly for the platforms to connect, so that the status shows a bad token at once."""
        await _wait_until(lambda: not self._is_connecting(), CONNECT_WAIT_SECONDS)
        return self.status()

    def _state(self) -> str:
        process = self.running
        return process.state if process else "stopped"

    def _is_ready(self) -> bool:
        return self._state() == "running"

    def _is_connecting(self) -> bool:
        process = self.running
        return process is not None and "connecting" in process.troubles.values()

    async def _wait_for_exit(self, old: Instance) -> bool:
        def has_exited() -> bool:
            process = self.running
            return process is None or process.started_at != old.started_at

        return await _wait_until(has_exited, STOP_TIMEOUT_SECONDS)

    def _is_our_parent(self) -> bool:
        """Whether the target's own agent ran this command. It then waits for us, so waiting for it would deadlock."""
        from core.terminals.machine import TAG_VARIABLE

        return TAG_VARIABLE in self._services.environ and self._home == self._services.home

    def _signal(self, target: Instance, number: signal.Signals) -> None:
        try:
            with contextlib.suppress(ProcessLookupError):
                os.kill(target.pid, number)
        except PermissionError:
            raise UserError("Process {pid} belongs to another user.", pid=target.pid) from None

    def _service_user(self, requested: str) -> str:
        """Return the user of a system unit: the home's owner. Root is allowed only if it was requested."""
        owner = pwd.getpwuid(self._home.root.stat().st_uid).pw_name
        if owner == requested or (owner != "root" and not requested):
            return owner
        raise UserError(
            "{home} belongs to {owner}. Name the home of the user who is to run the service, as in {example}, "
            "or add {flag}.",
            home=str(self._home.root),
            owner=owner,
            example=code(f'sudo env PATH="$PATH" TALARIA_HOME=$HOME/.talaria talaria {self._kind} install --system'),
            flag=code(f"--run-as-user {owner}"),
        )


def shell_only_variable_warnings(profile: Profile) -> Iterator[Text]:
    """Warn of variables that this shell sets and `.env` does not, since a service will not see them."""
    from gateway.config.check import known_variables  # loads pydantic

    from_shell = profile.env.keys() - files.read_env(profile.home.env_file).keys()
    if names := from_shell & set(known_variables(profile)):
        yield Phrase(
            "A service does not see this shell's variables. Put these in {file}: {names}.",
            file=str(profile.home.env_file),
            names=", ".join(sorted(names)),
        )


@contextlib.contextmanager
def _report_permission_error(unit: Unit) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise UserError("Only root can change {file}.", file=str(unit.file)) from None


async def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll `condition` for up to `seconds`, and return whether it became true."""
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:  # noqa: ASYNC110  (polls another process)
        await asyncio.sleep(0.02)
    return holds
