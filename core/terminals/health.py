"""The terminal's part of `talaria doctor`."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from core.chat.vocabulary import OPERATOR
from core.refusal import Refusal
from core.settings.profiles import Profile
from core.terminals.machine import Machine, collect, script
from core.terminals.sandbox import sandbox_finding
from core.terminals.terminals import Terminals

Finding = tuple[bool, str]


async def findings(terminals: Terminals, profile: Profile) -> list[Finding]:
    """Check the backend, the sandbox and checkpoints. This runs a command, so it starts the backend."""
    settings, found = profile.settings, []
    backend = settings.terminal.backend
    try:
        machine = await terminals.machine(profile, OPERATOR)
        workspace = (await machine.layout()).workspace
        tried = await collect(machine.run, *script('cd -- "$1"', workspace))
        if tried.code:
            return [(False, f"The {backend} backend cannot run a command: {tried.complaint}")]
        found.append((True, f"The {backend} backend runs commands in {workspace}."))
        if backend == "local":
            found += [sandbox_finding(), *await _local_findings(machine, profile, workspace)]
    except Refusal as refusal:
        return [(False, str(refusal))]
    if settings.checkpoints.enabled and not shutil.which("git", path=terminals.variables["PATH"]):
        found.append((False, "Checkpoints need git, which is not installed."))
    if settings.checkpoints.enabled and machine.folder is None:
        found.append((False, f"No checkpoints are taken: this host cannot see the {backend} workspace."))
    return found


async def _local_findings(machine: Machine, profile: Profile, workspace: str) -> list[Finding]:
    if profile.settings.terminal.sandbox == "off":
        return [(False, "terminal.sandbox is off, so an admin's commands can read the gateway's secrets.")]
    if not (machine.confined and machine.reach):
        return []
    faults = []
    if not (await collect(machine.run, *script('ls -- "$1"', str(profile.home.root)))).code:
        faults.append("A confined command can list the gateway's home.")
    if machine.reach.splits(workspace):
        faults.append(f"{workspace} holds private files, so commands cannot list it or add to it. Change terminal.cwd.")
    elif any(Path(code).resolve().is_relative_to(workspace) for code in (__file__, sys.prefix)):
        faults.append(f"Talaria is installed inside {workspace}, where the agent can change it. Change terminal.cwd.")
    return [(False, fault) for fault in faults]
