"""Says which parts of the sandbox this host allows, and what would add the others."""

import os

from core.terminals import landlock
from core.terminals.confinement.mounts import can_mount
from core.terminals.confinement.supervisor import can_supervise, ptrace_scope

NO_SANDBOX = (
    "There is no sandbox: it needs Linux 5.19 with Landlock enabled, on x86-64 or ARM64. Members get no shell, and"
    " every command of an admin's asks. The docker backend works without it."
)


def check_sandbox() -> list[tuple[bool, str]]:
    """Return findings for `talaria doctor`: whether each check passed, and a message."""
    if not (version := landlock.version()):
        return [(False, NO_SANDBOX)]
    temporary = "their own /tmp" if can_mount() else "$TMPDIR in place of /tmp"
    findings = [(True, f"The sandbox is available (Landlock {version}). Commands have {temporary}.")]
    if not can_supervise():
        remedy = (
            "Set kernel.yama.ptrace_scope to 1."
            if ptrace_scope() > 1
            else "It needs seccomp user notification, which this host forbids or uses itself."
        )
        problem = (
            "The gateway cannot supervise system calls, so a command has no network unless an admin lets it leave the"
            " sandbox, has no pseudo-terminals, can change the modes of this user's files, and can see other"
            " programs' arguments and the names of the files that they use."
        )
        findings.append((False, f"{problem} {remedy}"))
    if version < landlock.SCOPES_VERSION:
        findings.append((True, "On this kernel a command can kill the gateway. Linux 6.12 stops that."))
    if version < landlock.NAMED_SOCKETS_VERSION:
        findings.append((True, "On this kernel commands cannot use named Unix sockets. Linux 7.1 allows their own."))
    if os.geteuid() == 0:
        findings.append((True, "Talaria runs as root, so a command that an admin lets leave the sandbox does too."))
    return findings
