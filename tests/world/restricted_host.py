"""Runs commands through a `ToolRig` in a process that has given up some rights, as on the hosts that people use.

Usage: python -m tests.world.restricted_host FOLDER [RESTRICTION...], with a JSON list of commands on standard input.
Only this process is restricted. The outputs are printed as a JSON list.
"""

import asyncio
import errno
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from core.terminals import kernel, landlock
from core.terminals.confinement import mounts, process_trees, seccomp, supervisor, syscall_filter
from core.terminals.terminals import Terminals
from tests.world.tool_rig import ToolRig

# An id with no account, and another for each test worker, so that it has no other processes.
ORDINARY_USER = 64123 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
STOP = "/stop"  # in place of a command, stops the session
# unshare, setns, mount, ptrace, process_vm_readv and pidfd_getfd. Docker's default profile or our unit refuses each.
FORBIDDEN_CALLS = {"x86_64": (272, 308, 165, 101, 310, 438), "aarch64": (97, 268, 40, 117, 270, 438)}


def become_ordinary_user():
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(ORDINARY_USER)
        os.setuid(ORDINARY_USER)
        kernel.libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, which changing the user has cleared


def forbid_namespaces():
    kernel.drop_privileges()
    refuse = syscall_filter._if_in(FORBIDDEN_CALLS[os.uname().machine], syscall_filter._fail(errno.EPERM))
    load_number = syscall_filter._step(syscall_filter._LOAD, 0)
    seccomp.install(b"".join([load_number, *refuse, syscall_filter.ALLOW_EVERYTHING]), with_listener=False)


def act_as_ubuntu_24_04():
    """Use the features of Linux 6.8, and the handling of orphans that Ubuntu's Yama setting calls for."""
    version = min(landlock.version(), landlock.TCP_VERSION)
    landlock.version = lambda: version
    process_trees.ptrace_scope = lambda: 1


def take_the_listener():
    """Install a filter with a listener, after which the kernel refuses a second one."""
    kernel.drop_privileges()
    seccomp.install(syscall_filter.ALLOW_EVERYTHING, with_listener=True)


RESTRICTIONS = {
    "user": become_ordinary_user,
    "container": forbid_namespaces,
    "ubuntu": act_as_ubuntu_24_04,
    "supervised": take_the_listener,
    "80-processes": lambda: resource.setrlimit(resource.RLIMIT_NPROC, (80, 80)),
}


def restrict(names):
    mounts.can_mount.cache_clear()
    supervisor.can_supervise.cache_clear()
    for name in names:
        RESTRICTIONS[name]()


async def run_commands(folder, commands):
    async with ToolRig(Path(folder)) as rig:
        agent, terminals = await rig.agent(), rig.services.get(Terminals)
        return [
            await (terminals.stop(agent.execution.session.id) if command == STOP else agent.sh(command))
            for command in commands
        ]


def main(folder, *restrictions):
    with tempfile.TemporaryDirectory() as scratch:  # import everything first: another user may not be able to
        asyncio.run(run_commands(scratch, ["true", STOP]))
    restrict(restrictions)
    print(json.dumps(asyncio.run(run_commands(folder, json.load(sys.stdin)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
