"""What a backend provides: a machine that runs a program. Shells, files and background jobs are built on that."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from core.terminals.output import OutputBuffer
from core.terminals.sandbox import PathPolicy

TAG_VARIABLE = "TALARIA_JOB"

# Ends each process whose job starts with one of the arguments, with its group and its descendants. The variable finds
# those that have left both. They are stopped first, so that none forks or is orphaned while the rest are looked for.
KILL_TAGGED_SCRIPT = f"""
stop() {{
    case " $found " in *" $1 "*) return;; esac
    kill -s STOP "$1" && found="$found $1" && for child in $(cat /proc/"$1"/task/*/children); do stop "$child"; done
}}
for job; do set -- "$@" -e "{TAG_VARIABLE}=$job"; shift; done
for round in 1 2 3; do
    found=
    for file in $(grep -ls "$@" /proc/[0-9]*/environ); do file=${{file#/proc/}}; stop "${{file%/environ}}"; done
    [ "$found" ] || break
    for process in $found; do kill -9 "-$process"; kill -9 "$process"; done
done 2>/dev/null
"""

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class ProcessSpec:
    argv: Sequence[str]
    on_stdout: Sink
    on_stderr: Sink
    stdin: AsyncIterable[bytes] | None = None
    tag: str = ""  # marks it and all that it starts
    unconfined: bool = False  # outside the local sandbox
    on_exit: Callable[[int], object] | None = None  # on the host: told even while a daemon holds the output open


@dataclass(frozen=True)
class MachinePaths:
    workspace: str
    home: str
    shell: str


class Machine(Protocol):
    """Fails only with a `Refusal`."""

    confined: bool  # by the sandbox or a container
    folder: Path | None  # the workspace as the gateway's host sees it, if it does
    path_policy: PathPolicy | None  # on the gateway's own host, the paths that are open to this caller

    async def paths(self) -> MachinePaths:
        """Starts the machine if need be."""

    async def run(self, call: ProcessSpec) -> int:
        """Return the exit code once the output has ended too. After cancelling, use `end`."""

    async def kill_tagged(self, jobs: Sequence[str]) -> None:
        """End every process whose job starts with one of these."""


@dataclass(frozen=True)
class ProcessResult:
    code: int
    stdout: bytes
    stderr: str


async def run_and_capture(
    run: Callable[[ProcessSpec], Awaitable[int]], *argv: str, data: bytes | None = None, unconfined: bool = False
) -> ProcessResult:
    """For a program of ours, which bounds its own output."""
    output, errors = bytearray(), OutputBuffer(4000)
    code = await run(
        ProcessSpec(argv, output.extend, errors.add, None if data is None else as_stream(data), unconfined=unconfined)
    )
    return ProcessResult(code, bytes(output), errors.text().strip())


@contextlib.asynccontextmanager
async def stdin_writer(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Send a process its input for as long as it lives."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def as_stream(data: bytes) -> AsyncIterator[bytes]:
    yield data


def sh_argv(text: str, *arguments: str) -> tuple[str, ...]:
    return "/bin/sh", "-c", text, "sh", *arguments
