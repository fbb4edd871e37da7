"""A program that starts real gateway processes in a few milliseconds each, by forking with everything imported.

Each line of its input starts a gateway. It prints the child's process id, and later its exit code.
A gateway counts the number in `steps_left.txt` down at each durable step, and SIGKILLs itself on reaching 0. There is
a step just before each commit, one just after, and one after Matrix writes a key.
For the line `board`, it dies at the first step on the board that is not in `fatal_steps.txt`, and adds it there.
On SIGUSR2 a gateway writes its counts of tasks and objects to `object_counts.json`.
"""

import asyncio
import ctypes
import gc
import importlib
import json
import os
import re
import signal
import sys
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

from adapters.matrix import store as matrix_store
from core.base.discovery import find_instances
from core.base.files import replace_file
from core.delivery.outbox import OutboxMessage
from core.delivery.rate_limiter import RateLimiter
from core.models.messages import Assistant, ToolResult, User
from core.network import certificates
from core.runs.run import RunSpec
from core.sessions.inbox_event import InboxEvent
from core.storage import records, sqlite
from core.terminals.allowlist import private_system_files
from core.tools.tool import Tool
from gateway.cli import main
from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.authorities import cached_trusted_authorities

PR_SET_PDEATHSIG = 1
IMPORTED = Path("imported.txt")


def die():
    replace_file(IMPORTED, "\n".join(list(sys.modules)))
    os.kill(os.getpid(), signal.SIGKILL)


def die_when_no_step_is_left(file):
    commit, migrate, lock = sqlite._commit, sqlite.migrate, threading.Lock()
    counter = os.open(file, os.O_RDWR | os.O_CREAT)  # now, because a storm takes all descriptors away

    def step():
        with lock:
            if left := int(os.pread(counter, 4, 0) or 0):
                os.pwrite(counter, b"%04d" % (left - 1), 0)
                if left == 1:
                    die()

    def counted_commit(connection, batch):
        def step_if_changed():
            if connection.total_changes != before:
                step()

        before = connection.total_changes
        connection.set_trace_callback(lambda statement: statement == "COMMIT" and step_if_changed())
        callbacks = commit(connection, batch)
        step_if_changed()
        return callbacks

    def counted_migration(connection, *arguments):
        connection.set_trace_callback(lambda statement: statement.startswith(("BEGIN", "PRAGMA", "COMMIT")) and step())
        migrate(connection, *arguments)
        connection.set_trace_callback(None)

    def counted_key_write(*arguments):
        replace_file(*arguments)
        step()

    matrix_store.replace_file = counted_key_write
    sqlite._commit, sqlite.migrate = counted_commit, counted_migration


def die_at_new_board_step(file):
    """A step is known by whether its commit is done, and by the statements in it without their values."""
    commit = sqlite._commit

    def step(name):
        if name not in file.read_text().splitlines():
            with file.open("a") as steps:
                print(name, file=steps)
            die()

    def counted_commit(connection, batch):
        writes, before = set(), connection.total_changes

        def step_if_changed(when):
            if connection.total_changes != before:
                step(f"{when} {sorted(writes)}")

        def trace(statement):
            if statement == "COMMIT":
                step_if_changed("before")
            elif statement.lstrip().startswith(("INSERT", "UPDATE", "DELETE")):
                without_values = re.sub(r"x?'[^']*'|\bNULL\b|[-\d.]*\d", "", statement)
                writes.add(" ".join(without_values.split()))

        if not connection.execute("PRAGMA database_list").fetchone()[2].endswith("kanban.db"):
            return commit(connection, batch)
        connection.set_trace_callback(trace)
        callbacks = commit(connection, batch)
        step_if_changed("after")
        return callbacks

    sqlite._commit = counted_commit


def speed_up_rate_limits(speed):
    def with_faster_rates(limiter, rates, *more, original=RateLimiter.__init__):
        original(limiter, tuple(replace(rate, seconds=rate.seconds / speed) for rate in rates), *more)

    RateLimiter.__init__ = with_faster_rates


def write_object_counts(*_):
    """Count tasks and objects. Garbage is not collected first, because a real gateway would be holding it too."""
    tasks, kinds = len(asyncio.all_tasks()), Counter(type(each).__name__ for each in gc.get_objects())
    replace_file(Path("object_counts.json"), json.dumps({"tasks": tasks, "objects": kinds}))


def import_everything():
    assert Wiring(find_home(os.environ), os.environ).adapters
    for package in (
        *("core.agent", "core.chat", "core.cron", "core.delegation", "core.kanban", "core.builtin.tools"),
        *("gateway.service.gateway_process", "gateway.cli"),
    ):
        list(find_instances(package, type(None)))


def do_first_use_work():
    """After a kill in a sweep, import and compile what each of the following gateways would on first use."""
    if not IMPORTED.exists():
        return
    for name in IMPORTED.read_text().splitlines():
        if name not in sys.modules:
            importlib.import_module(name)
    IMPORTED.unlink()
    for record_type in (InboxEvent, RunSpec, User, Assistant, ToolResult, OutboxMessage):
        records._adapter(record_type)
    assert all(tool.spec for tool in find_instances("core.builtin.tools", Tool))
    cached_trusted_authorities(os.environ)
    private_system_files()
    gc.freeze()


if __name__ == "__main__":
    speed_up_rate_limits(float(sys.argv[1]))
    certificates.trusted_authorities = cached_trusted_authorities
    import_everything()
    for line in sys.stdin:
        do_first_use_work()
        if child := os.fork():
            print(child, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if line.strip() == "board":
            die_at_new_board_step(Path("fatal_steps.txt"))
        else:
            die_when_no_step_is_left(Path("steps_left.txt"))
        signal.signal(signal.SIGUSR2, write_object_counts)
        sys.argv[1:] = ["gateway", "run"]
        main()
