"""What a backend provides: a machine that runs a program. Shells, files and background jobs are built on that."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from core.terminals.output import Capture
from core.terminals.sandbox import Reach

JOB_VARIABLE = "TALARIA_JOB"

# Ends each process whose job starts with one of the arguments, with its group and its descendants. The variable finds
# those that have left both. They are stopped first, so that none forks or is orphaned while the rest are looked for.
END_JOBS = f"""
stop() {{
    case " $found " in *" $1 "*) return;; esac
    kill -s STOP "$1" && found="$found $1" && for child in $(cat /proc/"$1"/task/*/children); do stop "$child"; done
}}
for job; do set -- "$@" -e "{JOB_VARIABLE}=$job"; shift; done
for round in 1 2 3; do
    found=
    for file in $(grep -ls "$@" /proc/[0-9]*/environ); do file=${{file#/proc/}}; stop "${{file%/environ}}"; done
    [ "$found" ] || break
    for process in $found; do kill -9 "-$process"; kill -9 "$process"; done
done 2>/dev/null
"""

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class Call:
    argv: Sequence[str]
    out: Sink
    err: Sink
    feed: AsyncIterable[bytes] | None = None
    job: str = ""  # marks it and all that it starts
    lifted: bool = False  # outside the local sandbox
    exited: Callable[[int], object] | None = None  # on the host: told even while a daemon holds the output open


@dataclass(frozen=True)
class Layout:
    workspace: str
    home: str
    shell: str


class Machine(Protocol):
    """Fails only with a `Refusal`."""

    confined: bool  # by the sandbox or a container
    folder: Path | None  # the workspace as the gateway's host sees it, if it does
    reach: Reach | None  # on the gateway's own host, the paths that are open to this caller

    async def layout(self) -> Layout:
        """Starts the machine if need be."""

    async def run(self, call: Call) -> int:
        """Return the exit code once the output has ended too. After cancelling, use `end`."""

    async def end(self, jobs: Sequence[str]) -> None:
        """End every process whose job starts with one of these."""


@dataclass(frozen=True)
class Finished:
    code: int
    output: bytes
    complaint: str


async def collect(
    run: Callable[[Call], Awaitable[int]], *argv: str, data: bytes | None = None, lifted: bool = False
) -> Finished:
    """For a program of ours, which bounds its own output."""
    output, errors = bytearray(), Capture(4000)
    code = await run(Call(argv, output.extend, errors.add, None if data is None else once(data), lifted=lifted))
    return Finished(code, bytes(output), errors.text().strip())


@contextlib.asynccontextmanager
async def feeding(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Send a process its input for as long as it lives."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def once(data: bytes) -> AsyncIterator[bytes]:
    yield data


def script(text: str, *arguments: str) -> tuple[str, ...]:
    return "/bin/sh", "-c", text, "sh", *arguments
