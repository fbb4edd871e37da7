"""Says which parts of the sandbox this host allows, and what would add the others."""

import functools
import os
import socket
from pathlib import Path

from core.terminals import kernel, landlock
from core.terminals.confinement import seccomp, syscall_filter
from core.terminals.confinement.mounts import can_mount


@functools.cache
def ptrace_scope() -> int:
    """Return Yama's limit on reading other processes: 0 for none, 1 for descendants only, more for stricter ones."""
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return 0


@functools.cache
def can_supervise() -> bool:
    """Whether this host lets the gateway answer its children's calls. A host that already does so itself does not."""

    def attempt() -> None:
        kernel.drop_privileges()
        kernel.loopback_socket(socket.AF_INET).close()
        os.close(seccomp.install(syscall_filter.ALLOW_EVERYTHING, with_listener=True))

    return ptrace_scope() <= 1 and kernel.is_permitted(attempt)


def check_sandbox() -> list[tuple[bool, str]]:
    """Return findings for `talaria doctor`: whether each check passed, and a message."""
    if not (version := landlock.version()):
        return [(False, landlock.NO_SANDBOX)]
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
