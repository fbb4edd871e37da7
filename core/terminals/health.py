"""The terminal checks of `talaria doctor`."""

from __future__ import annotations

import sys
from pathlib import Path

from core.base.errors import UserError
from core.platforms.audience import TERMINAL
from core.platforms.types import OPERATOR
from core.settings.profiles import Profile
from core.terminals.confinement.host_support import check_sandbox
from core.terminals.machine import Machine, run_and_capture, sh_argv
from core.terminals.terminals import Terminals

Finding = tuple[bool, str]  # whether the check passed, and a message


async def check_terminal(terminals: Terminals, profile: Profile) -> list[Finding]:
    """Check the backend, the sandbox and checkpoints. This runs a command, so it starts the backend."""
    settings, findings = profile.settings, []
    backend = settings.terminal.backend
    try:
        machine = await terminals.machine(profile, OPERATOR, TERMINAL)
        workspace = (await machine.paths()).workspace
        probe = await run_and_capture(machine.run, *sh_argv('cd -- "$1"', workspace))
        if probe.code:
            return [(False, f"The {backend} backend cannot run a command: {probe.stderr}")]
        findings.append((True, f"The {backend} backend runs commands in {workspace}."))
        if backend == "local":
            findings += [*check_sandbox(), *await _check_local(machine, profile, workspace)]
    except UserError as error:
        return [(False, str(error))]
    if settings.checkpoints.enabled and machine.folder is None:
        findings.append((True, f"No checkpoints are taken: this host cannot see the {backend} workspace."))
    return findings


async def _check_local(machine: Machine, profile: Profile, workspace: str) -> list[Finding]:
    if profile.settings.terminal.sandbox == "off":
        return [(False, "terminal.sandbox is off, so an admin's commands can read the gateway's secrets.")]
    if not (machine.confined and machine.path_policy):
        return []
    problems = []
    if profile.settings.terminal.open_network:
        problems.append("terminal.open_network is on, so an admin's commands can send data anywhere without asking.")
    if not (await run_and_capture(machine.run, *sh_argv('ls -- "$1"', str(profile.home.root)))).code:
        problems.append("A confined command can list the gateway's home.")
    if machine.path_policy.contains_hidden(workspace):
        problems.append(
            f"{workspace} holds private files, so commands cannot list it or add to it. Change terminal.cwd."
        )
    elif any(Path(code).resolve().is_relative_to(workspace) for code in (__file__, sys.prefix)):
        problems.append(f"Talaria is installed inside {workspace}, where the agent can change it. Change terminal.cwd.")
    return [(False, problem) for problem in problems]
