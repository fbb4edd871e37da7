"""Finds all the processes of a command, to limit their memory, number and use of the disk and to kill them.

A confined process carries a marker: a unique value of a resource limit that the kernel ignores. Every descendant
inherits it and the seccomp filter forbids changing it, so a new session or an empty environment hides nothing.
"""

import asyncio
import contextlib
import itertools
import os
import resource
import secrets
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from core.terminals import kernel
from core.terminals.confinement import disk_space
from core.terminals.confinement.host_support import ptrace_scope
from core.terminals.confinement.seccomp import proc_fields
from core.terminals.confinement.syscall_filter import MARKER_LIMIT
from core.terminals.machine import TAG_VARIABLE
from core.terminals.sandbox import Sandbox

CHECK_SECONDS = 0.25
# The disk is checked more often as it fills, so that a command that writes at this speed is still noticed in time.
FASTEST_BYTES_PER_SECOND = 4e9
MIN_DISK_CHECK_SECONDS = 0.02
DISK_TOLERANCE_BYTES = 4 * 2**20  # by which a nearly full disk may fill further before a command is killed
MAX_KILL_ROUNDS = 50
OPEN_FILES = 1024  # the usual soft limit. The gateway's own is higher, which breaks programs that use `select`.


@dataclass
class _Tree:
    first_pid: int
    tag: str
    sandbox: Sandbox
    on_refusal: Callable[[str], object] | None
    killed: bool = False
    first_shortfall: float = 0  # its disk's spare bytes, when they were first found to be negative


class ProcessTrees:
    """Tracks confined commands until their last process has ended."""

    def __init__(self) -> None:
        self.marker_prefix = 10**8 + secrets.randbelow(8 * 10**8)  # the first nine digits of every marker
        self._markers = itertools.count(self.marker_prefix * 10**9)
        self._trees: dict[int, _Tree] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._disk_timer: asyncio.TimerHandle | None = None
        self._adopts_orphans = False

    def add(self, pid: int, tag: str, sandbox: Sandbox, on_refusal: Callable[[str], object] | None) -> None:
        """Mark and limit a confined process that has not yet started any other."""
        if ptrace_scope() == 1 and not self._adopts_orphans:
            kernel.adopt_orphans()  # or the supervisor could not read the calls of a server whose shell has exited
            self._adopts_orphans = True
        marker = next(self._markers)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # refused if the gateway is itself confined
            resource.prlimit(pid, MARKER_LIMIT, (marker, marker))
            _set_limits(pid, sandbox)
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")  # when memory runs out, commands are killed first
        self._trees[marker] = _Tree(pid, tag, sandbox, on_refusal)
        self._timer = self._timer or asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)
        self._disk_timer = self._disk_timer or asyncio.get_running_loop().call_later(
            MIN_DISK_CHECK_SECONDS, self._check_disks
        )

    def kill(self, tags: Sequence[str]) -> None:
        """Kill every process whose tag starts with one of these. It needs no new process or thread."""
        markers = [marker for marker, tree in self._trees.items() if tree.tag.startswith(tuple(tags))]
        self._kill_marked(markers)
        _kill_all(lambda: _tagged_processes(tags))

    def close(self) -> None:
        self._kill_marked(list(self._trees))
        for timer in filter(None, (self._timer, self._disk_timer)):
            timer.cancel()
        self._timer = self._disk_timer = None

    def _kill_marked(self, markers: list[int]) -> None:
        for marker in markers:
            self._trees[marker].killed = True
        if markers:
            _kill_all(lambda: {pid for marker, pids in _by_marker().items() if marker in markers for pid in pids})

    def _check(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)
        with contextlib.suppress(OSError):  # such as having no descriptor to spare; the next check will do it
            if self._adopts_orphans:
                self._reap_orphans()
            found = _by_marker()
            self._trees = {marker: tree for marker, tree in self._trees.items() if marker in found}
            for marker, tree in self._trees.items():
                excess = _excess(found[marker], tree.sandbox)
                if excess and tree.on_refusal:
                    tree.on_refusal(excess)
                if excess or tree.killed:
                    self._kill_marked([marker])
        if not self._trees:
            self.close()

    def _check_disks(self) -> None:
        """While a nearly full disk keeps filling, kill the commands that write to it, the largest writer first."""
        spare = {
            marker: disk_space.spare_bytes(tree.sandbox) for marker, tree in self._trees.items() if not tree.killed
        }
        seconds = min([CHECK_SECONDS, *(size / FASTEST_BYTES_PER_SECOND for size in spare.values())])
        self._disk_timer = asyncio.get_running_loop().call_later(
            max(seconds, MIN_DISK_CHECK_SECONDS), self._check_disks
        )
        for marker, size in spare.items():
            self._trees[marker].first_shortfall = (self._trees[marker].first_shortfall or size) if size < 0 else 0
        short = {marker: self._trees[marker] for marker, size in spare.items() if size < 0}
        if any(spare[marker] < tree.first_shortfall - DISK_TOLERANCE_BYTES for marker, tree in short.items()):
            with contextlib.suppress(OSError):
                self._kill_largest_writer(short)

    def _kill_largest_writer(self, trees: dict[int, _Tree]) -> None:
        found = _by_marker()
        largest = max(trees, key=lambda marker: _total(_read_all(found[marker], "io"), "write_bytes", "wchar"))
        if found[largest] and (report := trees[largest].on_refusal):
            report(f"The command was killed for filling the disk. {disk_space.ADVICE}")
        self._kill_marked([largest])
        for tree in trees.values():
            tree.first_shortfall = 0

    def _reap_orphans(self) -> None:
        """Collect the adopted processes that have ended, and leave the gateway's own children to those who wait."""
        for pid, (state, parent, session) in _process_table().items():
            if state == "Z" and parent == os.getpid() and session != os.getsid(0):
                with contextlib.suppress(OSError):
                    # A child that the gateway started itself leads a session, as does a daemon that called `setsid`.
                    tree = self._trees.get(_marker(pid))
                    if session != pid or (tree and pid != tree.first_pid):
                        os.waitpid(pid, os.WNOHANG)


def _set_limits(pid: int, sandbox: Sandbox) -> None:
    # The kernel counts this limit over all the user's processes, and exempts root. So it only stops a runaway command
    # between two checks, and keeps some slots for the gateway.
    tasks_now = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    tasks, own_limit = tasks_now + 2 * sandbox.max_processes, resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if own_limit != resource.RLIM_INFINITY:
        tasks = min(tasks, own_limit * 3 // 4)
    resource.prlimit(pid, resource.RLIMIT_NPROC, (tasks, tasks))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(soft, OPEN_FILES), hard))


def _excess(pids: list[int], sandbox: Sandbox) -> str:
    """Return which limit these processes exceed together, in words for the model, or nothing."""
    statuses = list(_read_all(pids, "status"))
    if _total(statuses, "Threads") > sandbox.max_processes:
        return (
            f"The command was killed for running over {sandbox.max_processes} processes and threads. Use fewer, or"
            " ask an admin to raise terminal.max_processes."
        )
    # The first sum is quick, but counts a page once for each process that shares it. The second is exact.
    kilobytes = sandbox.max_memory_mb * 1024
    may_be_over = _total(statuses, "RssAnon", "RssShmem") > kilobytes
    if may_be_over and _total(_read_all(pids, "smaps_rollup"), "Pss_Anon", "Pss_Shmem") > kilobytes:
        return (
            f"The command was killed for using over {sandbox.max_memory_mb} MB of memory. Use less, or ask an admin to"
            " raise terminal.max_memory_mb."
        )
    return ""


def _read_all(pids: Iterable[int], name: str) -> Iterable[dict[str, str]]:
    for pid in pids:
        with contextlib.suppress(OSError):
            yield proc_fields(f"/proc/{pid}/{name}")


def _total(records: Iterable[dict[str, str]], *names: str) -> int:
    return sum(int(record[name].split()[0]) for record in records for name in names if name in record)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208


def _marker(pid: int) -> int:
    return resource.prlimit(pid, MARKER_LIMIT)[1]


def _by_marker() -> dict[int, list[int]]:
    found = defaultdict(list)
    for pid in _pids():
        with contextlib.suppress(OSError):
            found[_marker(pid)].append(pid)
    return found


def _process_table() -> dict[int, tuple[str, int, int]]:
    """Return each process's state, parent and session."""
    table = {}
    for pid in _pids():
        with contextlib.suppress(OSError):
            state, parent, _, session, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            table[pid] = state.decode(), int(parent), int(session)
    return table


def _tagged_processes(tags: Sequence[str]) -> set[int]:
    """Find processes outside the sandbox by the tag in their environment, with their descendants and sessions."""
    wanted, table, found = tuple(os.fsencode(f"{TAG_VARIABLE}={tag}") for tag in tags), _process_table(), set()
    for pid in table:
        with contextlib.suppress(OSError):
            if any(entry.startswith(wanted) for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                found.add(pid)
    while more := {pid for pid, (_, parent, session) in table.items() if parent in found or session in found} - found:
        found |= more
    return found


def _kill_all(find: Callable[[], set[int]]) -> None:
    """Kill what `find` returns. All are stopped first, so that none forks or is orphaned during the search."""
    known: set[int] = set()
    for action in (signal.SIGSTOP, signal.SIGKILL):
        signalled: set[int] = set()
        for _ in range(MAX_KILL_ROUNDS):
            known |= find()
            if known == signalled:
                break
            for pid in known - signalled:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, action)
            signalled |= known
        if not known:
            return
