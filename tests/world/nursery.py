"""A program that starts real gateway processes in a few milliseconds each, by forking with everything imported.

Each line of its input is a number N, and starts a gateway that SIGKILLs itself just after its Nth commit (0: never).
It prints the child's process id, and later its exit code.
"""

import itertools
import os
import signal
import sys
from dataclasses import replace

from core.delivery import sender
from core.discovery import defined_in
from core.storage import sqlite
from gateway.cli import main
from gateway.config.profiles import find_home
from gateway.wiring import Wiring


def die_after_commit(fatal):
    commit, count = sqlite._commit, itertools.count(1)

    def commit_and_count(connection, batch):
        before = connection.total_changes
        commit(connection, batch)
        if connection.total_changes != before and next(count) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    sqlite._commit = commit_and_count


def hurry(speed):
    pacer = sender.Pacer
    sender.Pacer = lambda rates, log: pacer(tuple(replace(each, seconds=each.seconds / speed) for each in rates), log)


def warm_up():
    assert Wiring(find_home(os.environ), os.environ).adapters
    for package in ("core.agent", "core.chat", "core.tools.toolsets", "gateway.running", "gateway.terminal"):
        list(defined_in(package, type(None)))


if __name__ == "__main__":
    hurry(float(sys.argv[1]))
    warm_up()
    for line in sys.stdin:
        if child := os.fork():
            print(child, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        die_after_commit(int(line))
        sys.argv[1:] = ["gateway", "run"]
        main()
