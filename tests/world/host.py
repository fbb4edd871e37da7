"""The machine that the tests run on."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from core.terminals.environment import with_machines_python

_reserved_sockets = []


def find_program(name):
    """Return the path of one of the machine's programs, or None. Like the agent, this skips Talaria's own environment.

    It also looks where Debian keeps sshd and PostgreSQL, and CI Synapse.
    """
    path = with_machines_python(os.environ, confined=True)["PATH"]
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    synapse = Path(__file__).parents[2] / ".peers" / "synapse" / "bin"
    return shutil.which(name, path=os.pathsep.join([path, "/usr/sbin", *postgres, str(synapse)]))


def skip_for_lack_of(what):
    """Skip the current test. In CI, which must run every test, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this machine lacks {what}")


def reserve_port():
    """Return a bound socket. It keeps its port from other tests, and a server can still listen there."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def free_port():
    """Return a port that is reserved for the life of this process. It refuses connections until a server listens."""
    _reserved_sockets.append(reserved := reserve_port())
    return reserved.getsockname()[1]
