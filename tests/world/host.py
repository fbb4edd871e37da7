"""The machine that the tests run on."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from core.terminals.environment import with_machines_python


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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
