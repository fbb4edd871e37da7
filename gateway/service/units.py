"""Renders, finds and controls systemd units. Each is derived from `systemd/talaria.service`."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from core.base.errors import UserError
from core.base.home import DEFAULT_PROFILE, Home
from core.base.host import HostKind

TALARIA_COMMAND = (sys.executable, "-P", "-m", "talaria")  # -P keeps the current directory out of the imports
RUN_ARGUMENTS = {HostKind.GATEWAY: ("gateway", "run"), HostKind.DISPATCHER: ("kanban", "daemon")}
SYSTEM_UNIT_FOLDER = Path("/etc/systemd/system")

_TEMPLATE_FILE = Path(__file__).with_name("systemd") / "talaria.service"
_HARDENING = re.compile(r"# Hardening.*?\n\n", re.DOTALL)
_DISPATCHER_REPLACEMENTS = {
    "# Talaria's gateway. `talaria gateway install`": "# The dispatcher of the profile named after the @.\n"
    "# `talaria dispatcher install`",
    "Description=Talaria gateway": "Description=Talaria dispatcher (%i)",
    "talaria gateway run": "talaria -p %i kanban daemon",
    "/usr/bin/env talaria gateway reload": "/bin/sh -c 'kill -HUP $MAINPID'",
    "# A crash loop must not spend Discord's 1000 connections a day.\n": "",
    "TELEGRAM_BOT_TOKEN:/etc/credstore/telegram": "OPENROUTER_API_KEY:/etc/credstore/openrouter",
}


def template(kind: HostKind) -> str:
    """Return the generic unit for this kind of process, before a user's paths are filled in."""
    text = _TEMPLATE_FILE.read_text()
    if kind is HostKind.DISPATCHER:
        for old, new in _DISPATCHER_REPLACEMENTS.items():
            text = text.replace(old, new)
    return text


@dataclass(frozen=True)
class Unit:
    """The systemd unit of one profile's gateway or dispatcher: a system unit, or else a user unit."""

    home: Home
    kind: HostKind
    environ: Mapping[str, str]
    system: bool

    @property
    def name(self) -> str:
        if self.kind is HostKind.DISPATCHER:
            return f"talaria-dispatcher@{self.home.profile}.service"
        return "talaria.service" if self.home.profile == DEFAULT_PROFILE else f"talaria-{self.home.profile}.service"

    @property
    def file(self) -> Path:
        config = self.environ.get("XDG_CONFIG_HOME") or Path(self.environ.get("HOME") or Path.home(), ".config")
        return (SYSTEM_UNIT_FOLDER if self.system else Path(config, "systemd", "user")) / self.name

    @property
    def is_installed(self) -> bool:
        """Whether the unit's file exists and serves this home. One of the same name may serve another home."""
        return self.file.is_file() and _quote(f"TALARIA_HOME={self.home.root}") in self.file.read_text()

    def render(self, user: str = "", writable: Sequence[Path] = ()) -> str:
        """Return the text of the unit file. `user` and `writable` apply only to a system unit."""
        # The dispatcher's template already names its profile, as `%i`.
        profile_flag = "" if self.kind is HostKind.DISPATCHER else f" -p {self.home.profile}"
        folders = (folder for folder in self.environ.get("PATH", os.defpath).split(":") if folder.startswith("/"))
        paths = " ".join(_quote(f"-{path}") for path in (self.home.root, *writable))
        changes = {
            "/usr/bin/env talaria": " ".join(map(_quote, TALARIA_COMMAND)) + profile_flag,
            '"TALARIA_HOME=/var/lib/talaria"': _quote(f"TALARIA_HOME={self.home.root}"),
            '"PATH=/usr/local/bin:/usr/bin:/bin"': _quote(f"PATH={':'.join(dict.fromkeys(folders))}"),
            "StateDirectory=talaria\nStateDirectoryMode=0700\n": "",
            "ReadWritePaths=/var/lib/talaria": f"ReadWritePaths={paths}",
            "User=talaria\n": f"User={user}\n" if self.system else "",
        }
        if not self.system:  # the user instance of systemd has neither of these targets
            changes |= {"Wants=network-online.target\nAfter=network-online.target\n": "", "multi-user": "default"}
        text = template(self.kind) if self.system else _HARDENING.sub("", template(self.kind))
        return re.sub("|".join(map(re.escape, changes)), lambda match: changes[match[0]], text)

    def systemctl(self, *arguments: str) -> None:
        scope = [] if self.system else ["--user"]
        result = self._run("systemctl", *scope, "--no-ask-password", *arguments)
        if result.returncode:
            cause = result.stderr.strip()
            if self.system and os.geteuid() != 0:
                raise UserError("Run this as root: systemctl {words}\n{cause}", words=" ".join(arguments), cause=cause)
            raise UserError("systemctl {words} failed: {cause}", words=" ".join(arguments), cause=cause)

    def is_linger_enabled(self) -> bool:
        """Whether the user has lingering on. Without it, user units stop at logout and do not start at boot."""
        return self._run("loginctl", "show-user", str(os.getuid()), "-p", "Linger").stdout.strip() == "Linger=yes"

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environ = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **self.environ}  # `su` and `sudo` do not set it
        try:
            return subprocess.run(arguments, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        except FileNotFoundError:
            raise UserError(
                "This machine has no {program}. Without systemd, `talaria {host} start` runs in the background.",
                program=arguments[0],
                host=self.kind,
            ) from None


def find_installed(home: Home, kind: HostKind, environ: Mapping[str, str]) -> Unit | None:
    candidates = (Unit(home, kind, environ, system) for system in (False, True))
    return next((unit for unit in candidates if unit.is_installed), None)


def _quote(word: str) -> str:
    """Quote one word for a unit file."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'
