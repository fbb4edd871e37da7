"""A gateway or a dispatcher in the background: its systemd unit if one is installed, else a detached process."""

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
from gateway.service.units import Unit

START_TIMEOUT_SECONDS = 90
STOP_TIMEOUT_SECONDS = 60  # as the unit's TimeoutStopSec

NO_LINGER_WARNING = Phrase(
    "The service will stop when you log out, and will not start at boot, until you run {command}.",
    command=code("sudo loginctl enable-linger $USER"),
)


# The flags of `gateway install` and `dispatcher install`.
System = Annotated[bool, Arg("a hardened unit that starts at boot; needs root")]
RunAsUser = Annotated[str, Arg("with --system: the home's owner, which must be named if it is root")]
Force = Annotated[bool, Arg("replace a unit that serves another home")]


class Daemon:
    def __init__(self, services: Services, kind: HostKind = HostKind.GATEWAY, profile: str = "") -> None:
        self._services, self._kind = services, kind
        self._home = services.home.for_profile(profile or services.home.profile)

    @property
    def running(self) -> Instance | None:
        return instance.find(self._home, self._kind)

    @property
    def unit(self) -> Unit | None:
        return units.find_installed(self._home, self._kind, self._services.environ)

    def status(self) -> Reply:
        now, unit = self.running, self.unit
        data = {"profile": self._home.profile, "running": bool(now), "unit": unit and unit.name}
        if now is None:
            down = Phrase("The {host} is not running.", host=self._kind)
            return Reply(down, data | {"state": "stopped", "healthy": False}, exit_code=1)
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(now.started_at))
        facts = f"process {now.pid}, since {since}" + (f", {unit.name}" if unit and now.under_systemd else "")
        headline = Phrase("The {host} is {state} ({facts}).", host=self._kind, state=now.state, facts=facts)
        text = lines(headline, *(f"  {line}" for line in now.connection_lines))
        return Reply(text, data | asdict(now) | {"healthy": now.is_healthy})

    def check_settings(self) -> Profile:
        """Refuses files that a new process would refuse, which the running one may be ignoring."""
        return ProfileFiles(self._home, self._services.environ, self._services.secrets).get(self._home.profile)

    async def start(self) -> Reply:
        await _wait_until(lambda: not (now := self.running) or now.state != "stopping", STOP_TIMEOUT_SECONDS)
        if self.running:
            return self.status()
        self.check_settings()
        if unit := self.unit:
            with contextlib.suppress(UserError):
                unit.systemctl("reset-failed", unit.name)  # or the limit on restarts would refuse this start too
            unit.systemctl("start", unit.name)
        else:
            await self._start_detached()
        return await self._status_after_connecting()

    async def stop(self) -> Reply:
        now, unit = self.running, self.unit
        if unit and not (now and not now.under_systemd):
            unit.systemctl("stop", unit.name)  # even with no process, since it may be between two starts
        elif now:
            self._signal(now, signal.SIGTERM)
            if not self._is_our_parent() and not await _wait_until(lambda: self._has_exited(now), STOP_TIMEOUT_SECONDS):
                self._signal(now, signal.SIGKILL)
                await _wait_until(lambda: self._has_exited(now), STOP_TIMEOUT_SECONDS)
        if now is None:
            return Reply(Phrase("The {host} is not running.", host=self._kind), {"stopped": False})
        return Reply(Phrase("Stopped the {host}.", host=self._kind), {"stopped": True})

    async def restart(self) -> Reply:
        """A process restarts itself, so this needs no root, and one in the foreground stays there."""
        if not (old := self.running):
            return await self.start()
        self.check_settings()
        self._signal(old, signal.SIGUSR1)
        if self._is_our_parent():
            return Reply(Phrase("The {host} will restart when this turn ends.", host=self._kind))
        if not await _wait_until(lambda: self._has_exited(old), STOP_TIMEOUT_SECONDS):
            await self.stop()
            return await self.start()
        await _wait_until(self._is_ready, START_TIMEOUT_SECONDS)
        return await self._status_after_connecting()

    def reload(self) -> Reply:
        if not (now := self.running):
            return self.status()
        self.check_settings()
        self._signal(now, signal.SIGHUP)
        return Reply(Phrase("Reloaded the settings. A change to a token or a connection needs a restart."))

    async def install(self, system: bool = False, run_as_user: str = "", force: bool = False) -> Reply:
        unit, profile = Unit(self._home, self._kind, self._services.environ, system), self.check_settings()
        if (other := self.unit) and other.system != system:
            raise UserError(
                "{file} already runs this {host}. Uninstall it first.", file=str(other.file), host=self._kind
            )
        if unit.file.exists() and not (unit.is_installed or force):
            raise UserError("{file} serves another home. --force replaces it.", file=str(unit.file))
        self._home.create()
        workspace = Path(profile.settings.terminal.cwd)
        text = unit.render(
            self._service_user(run_as_user) if system else "", [workspace] if workspace.is_absolute() else []
        )
        unit.systemctl("daemon-reload")  # nothing is written unless the manager will hear us
        with _report_permission_error(unit):
            unit.file.parent.mkdir(parents=True, exist_ok=True)
            unit.file.write_text(text)
        unit.systemctl("enable", unit.name)
        await self.stop()
        started = await self.start()
        warnings = (
            *(() if system or unit.is_linger_enabled() else (NO_LINGER_WARNING,)),
            *_shell_only_variable_warnings(profile),
        )
        said = lines(Phrase("Installed {file}.", file=str(unit.file)), started.text)
        return Reply(said, started.data, exit_code=started.exit_code, warnings=warnings)

    async def uninstall(self) -> Reply:
        if not (unit := self.unit):
            raise UserError("No service is installed for this {host}.", host=self._kind)
        unit.systemctl("disable", "--now", unit.name)
        with _report_permission_error(unit):
            unit.file.unlink()
        unit.systemctl("daemon-reload")
        return Reply(Phrase("Removed {file}. Settings and history are kept.", file=str(unit.file)))

    async def _start_detached(self) -> None:
        from gateway.service.logs import DETACHED_VARIABLE, log_file

        self._home.create()
        output = log_file(self._home, self._kind).with_suffix(".out")  # for what is said before the log opens
        output.parent.mkdir(mode=0o700, exist_ok=True)
        environ = {**self._services.environ, "TALARIA_HOME": str(self._home.root), DETACHED_VARIABLE: "1"}
        environ.pop("NOTIFY_SOCKET", None)
        line = [*units.TALARIA_COMMAND, "-p", self._home.profile, *units.RUN_ARGUMENTS[self._kind]]
        with output.open("w") as said:
            child = subprocess.Popen(  # noqa: ASYNC220  (asyncio would end it along with this process)
                line, stdin=subprocess.DEVNULL, stdout=said, stderr=said, env=environ, start_new_session=True
            )
        await _wait_until(lambda: child.poll() is not None or self._is_ready(), START_TIMEOUT_SECONDS)
        if not self._is_ready():
            raise UserError("The {host} did not start. {cause}", host=self._kind, cause=output.read_text().strip())

    async def _status_after_connecting(self) -> Reply:
        """Gives the platforms a moment, so that a bad token shows at once."""
        await _wait_until(lambda: not (now := self.running) or "connecting" not in now.troubles.values(), 5)
        return self.status()

    def _is_ready(self) -> bool:
        return bool((now := self.running) and now.state == "running")

    def _has_exited(self, old: Instance) -> bool:
        return not (now := self.running) or now.started_at != old.started_at

    def _is_our_parent(self) -> bool:
        """The agent ran this command, so the process waits for us and we must not wait for it."""
        from core.terminals.machine import TAG_VARIABLE

        return TAG_VARIABLE in self._services.environ and self._home == self._services.home

    def _signal(self, target: Instance, number: signal.Signals) -> None:
        try:
            with contextlib.suppress(ProcessLookupError):
                os.kill(target.pid, number)
        except PermissionError:
            raise UserError("Process {pid} belongs to another user.", pid=target.pid) from None

    def _service_user(self, asked_for: str) -> str:
        """A system unit runs as whoever owns the home, and as root only if that was asked for."""
        owner = pwd.getpwuid(self._home.root.stat().st_uid).pw_name
        if owner == asked_for or (owner != "root" and not asked_for):
            return owner
        raise UserError(
            "{home} belongs to {owner}. Name the home of the user who is to run the service, as in {example}, "
            "or add {flag}.",
            home=str(self._home.root),
            owner=owner,
            example=code(f"sudo TALARIA_HOME=$HOME/.talaria talaria {self._kind} install --system"),
            flag=code(f"--run-as-user {owner}"),
        )


def _shell_only_variable_warnings(profile: Profile) -> Iterator[Text]:
    from gateway.config.check import known_variables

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
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:  # noqa: ASYNC110  (it is another process)
        await asyncio.sleep(0.02)
    return holds
