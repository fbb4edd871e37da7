"""The terminal's part of `talaria doctor`."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from core.base.errors import UserError
from core.platforms.types import OPERATOR
from core.settings.profiles import Profile
from core.terminals.machine import Machine, run_and_capture, sh_argv
from core.terminals.sandbox import check_sandbox
from core.terminals.terminals import Terminals

Finding = tuple[bool, str]


async def check_terminal(terminals: Terminals, profile: Profile) -> list[Finding]:
    """Check the backend, the sandbox and checkpoints. This runs a command, so it starts the backend."""
    settings, found = profile.settings, []
    backend = settings.terminal.backend
    try:
        machine = await terminals.machine(profile, OPERATOR)
        workspace = (await machine.paths()).workspace
        tried = await run_and_capture(machine.run, *sh_argv('cd -- "$1"', workspace))
        if tried.code:
            return [(False, f"The {backend} backend cannot run a command: {tried.stderr}")]
        found.append((True, f"The {backend} backend runs commands in {workspace}."))
        if backend == "local":
            found += [check_sandbox(), *await _check_local(machine, profile, workspace)]
    except UserError as error:
        return [(False, str(error))]
    if settings.checkpoints.enabled and not shutil.which("git", path=terminals.variables["PATH"]):
        found.append((False, "Checkpoints need git, which is not installed."))
    if settings.checkpoints.enabled and machine.folder is None:
        found.append((False, f"No checkpoints are taken: this host cannot see the {backend} workspace."))
    return found


async def _check_local(machine: Machine, profile: Profile, workspace: str) -> list[Finding]:
    if profile.settings.terminal.sandbox == "off":
        return [(False, "terminal.sandbox is off, so an admin's commands can read the gateway's secrets.")]
    if not (machine.confined and machine.path_policy):
        return []
    faults = []
    if not (await run_and_capture(machine.run, *sh_argv('ls -- "$1"', str(profile.home.root)))).code:
        faults.append("A confined command can list the gateway's home.")
    if machine.path_policy.contains_hidden(workspace):
        faults.append(f"{workspace} holds private files, so commands cannot list it or add to it. Change terminal.cwd.")
    elif any(Path(code).resolve().is_relative_to(workspace) for code in (__file__, sys.prefix)):
        faults.append(f"Talaria is installed inside {workspace}, where the agent can change it. Change terminal.cwd.")
    return [(False, fault) for fault in faults]
