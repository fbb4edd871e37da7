"""The interface that a backend provides: a machine that runs programs. Shells and file access are built on it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from core.base.hosts import Endpoint
from core.guard.rights import Rights
from core.terminals.output import OutputBuffer
from core.terminals.sandbox import PathPolicy

# Every process is started with a tag in this variable. Its descendants inherit it, so they can be found and killed.
TAG_VARIABLE = "TALARIA_JOB"

# Kills each process whose tag starts with one of the arguments, with its group and its descendants. The tag also finds
# processes that have left both. All are stopped first, so that none forks or is orphaned during the search.
KILL_TAGGED_SCRIPT = f"""
stop() {{
    case " $found " in *" $1 "*) return;; esac
    kill -s STOP "$1" && found="$found $1" && for child in $(cat /proc/"$1"/task/*/children); do stop "$child"; done
}}
for tag; do set -- "$@" -e "{TAG_VARIABLE}=$tag"; shift; done
for round in 1 2 3; do
    found=
    for file in $(grep -ls "$@" /proc/[0-9]*/environ); do file=${{file#/proc/}}; stop "${{file%/environ}}"; done
    [ "$found" ] || break
    for process in $found; do kill -9 "-$process"; kill -9 "$process"; done
done 2>/dev/null
"""

# A confined process reaches the gateway's proxy at this loopback port. Nothing listens there: the sandbox hands each
# connection to the process's `on_connection`.
PROXY_PORT = 13128

Sink = Callable[[bytes], object]
ConnectionHandler = Callable[[socket.socket], object]


@dataclass(frozen=True)
class ProcessSpec:
    """A program to run, with its input and the callbacks for its output."""

    argv: Sequence[str]
    on_stdout: Sink
    on_stderr: Sink
    stdin: AsyncIterable[bytes] | None = None
    tag: str = ""  # identifies the process and its descendants
    unconfined: bool = False  # outside the local sandbox
    on_exit: Callable[[int], object] | None = None  # host only; called even if a daemon keeps the output open
    on_connection: ConnectionHandler | None = None  # takes over, and must close, each connection to `PROXY_PORT`
    on_refusal: Callable[[str], object] | None = None  # told, in words for the model, what the sandbox stopped
    throttled: bool = False  # host only; after a large burst, output is read slowly, which makes the program wait
    is_paused: Callable[[], bool] | None = None  # host only; while it is true, no output is read


Runner = Callable[[ProcessSpec], Awaitable[int]]  # such as `Machine.run`


@dataclass(frozen=True)
class MachinePaths:
    """The workspace, the home folder and the shell, as paths on the machine."""

    workspace: str
    home: str
    shell: str


class Machine(Protocol):
    """A place where commands run. Its methods fail only with `UserError`."""

    confined: bool  # by the sandbox or a container
    folder: Path | None  # the workspace's path on the gateway's host, or None if it is not there
    path_policy: PathPolicy | None  # on the gateway's own host, the paths that are open to this caller

    def with_rights(self, rights: Rights) -> "Machine":
        """Return this machine with these paths and local services open too. Only the local sandbox needs that."""

    async def paths(self) -> MachinePaths:
        """Return the machine's paths, starting it if necessary."""

    @property
    def uses_proxy(self) -> bool:
        """Whether its commands reach other hosts only through the gateway's proxy."""

    async def locate_proxy(self, on_connection: ConnectionHandler, bundle: Path) -> tuple[Endpoint, str]:
        """Return where a process with this `on_connection` finds the proxy, and the file of certificates."""

    async def run(self, spec: ProcessSpec) -> int:
        """Run a program, and return its exit code once its output has ended. After cancelling, call `kill_tagged`."""

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        """Kill every process whose tag starts with one of these."""


@dataclass(frozen=True)
class ProcessResult:
    code: int
    stdout: bytes
    stderr: str


async def run_and_capture(
    run: Runner, *argv: str, data: bytes | None = None, unconfined: bool = False
) -> ProcessResult:
    """Run a program and return all its output. Use it only for programs whose output is known to be bounded."""
    output, errors = bytearray(), OutputBuffer(4000)
    stdin = None if data is None else as_stream(data)
    code = await run(ProcessSpec(argv, output.extend, errors.add, stdin, unconfined=unconfined))
    return ProcessResult(code, bytes(output), errors.text().strip())


@contextlib.asynccontextmanager
async def stdin_writer(writer: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Run the coroutine that writes a process's input, and cancel it when the block ends."""
    task = asyncio.create_task(writer)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def as_stream(data: bytes) -> AsyncIterator[bytes]:
    yield data


def sh_argv(script: str, *arguments: str) -> tuple[str, ...]:
    """Return the command line that runs a script with `/bin/sh`."""
    return "/bin/sh", "-c", script, "sh", *arguments
