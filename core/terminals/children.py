"""Starts processes on this host, and sees that none outlives the gateway."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

from core.refusal import Refusal
from core.terminals.landlock import Ruleset
from core.terminals.machine import END_JOBS, JOB_VARIABLE, Call, collect, feeding, script

# The warden reads a pipe that only the gateway writes to, so it sees the end of it however the gateway dies.
# Each line lists the process groups that are alive.
_WARDEN = f"""
trap '' HUP INT TERM
while read -r line; do groups=$line; done
{END_JOBS}
for group in $groups; do kill -9 "-$group"; done
"""

PIPE_BYTES = 65536  # all that one holds

Child = subprocess.Popen[bytes]


class Children:
    """Uses `Popen`, which starts a child without copying the gateway's memory map as the event loop's own would."""

    def __init__(self) -> None:
        self.name = f"{os.urandom(8).hex()}:"  # starts the name of each of this process's jobs
        self._warden: Child | None = None
        self._groups: set[int] = set()

    async def run(
        self,
        call: Call,
        variables: Mapping[str, str],
        *,
        directory: Path | str = "/",
        ruleset: Ruleset | None = None,
        watched: bool = True,
    ) -> int:
        """Return the exit code once the output has ended too. Cancelling kills the process group.

        A child that is not `watched` is never killed: it must end by itself when its input does.
        """

        def start() -> Child:
            return subprocess.Popen(
                call.argv,
                stdin=subprocess.PIPE if call.feed else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=directory,
                env={**variables, JOB_VARIABLE: call.job or self.name} if watched else variables,
                start_new_session=True,
            )

        try:
            self._keep_warden()
            child, thread = _start_confined(start, ruleset) if ruleset else (start(), None)
        except (OSError, ValueError) as error:
            raise Refusal("Could not start {program}: {cause}", program=call.argv[0], cause=str(error)) from None
        with self._watching(child) if watched else contextlib.nullcontext():
            if not (child.stdin and call.feed):
                return await _outcome(child, call)
            with child.stdin:
                async with feeding(_feed(child.stdin, call.feed, thread)):
                    return await _outcome(child, call)

    async def end(self, jobs: Sequence[str]) -> None:
        if self._warden:
            await collect(lambda call: self.run(call, {"PATH": os.defpath}), *script(END_JOBS, *jobs))

    async def close(self) -> None:
        if warden := self._warden:
            self._warden = None
            await asyncio.to_thread(warden.communicate)

    @contextlib.contextmanager
    def _watching(self, child: Child) -> Iterator[None]:
        self._groups.add(child.pid)
        self._tell_warden()
        try:
            yield
        finally:
            self._groups.discard(child.pid)
            self._tell_warden()
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)

    def _keep_warden(self) -> None:
        if self._warden is None or self._warden.poll() is not None:
            self._warden = subprocess.Popen(
                script(_WARDEN, self.name),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )

    def _tell_warden(self) -> None:
        if self._warden and self._warden.stdin:
            with contextlib.suppress(BrokenPipeError):  # the next command starts another
                self._warden.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")


def _start_confined(start: Callable[[], Child], ruleset: Ruleset) -> tuple[Child, int]:
    """A throwaway thread confines itself and starts the child, which saves a launcher program or a fork."""

    def confine_and_start() -> tuple[Child, int]:
        ruleset.confine_this_thread()
        return start(), threading.get_native_id()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(confine_and_start).result()


async def _feed(pipe: IO[bytes], feed: AsyncIterable[bytes], starting_thread: int | None) -> None:
    # That thread shares the child's sandbox, so the child could signal or trace the gateway through it.
    # Commands arrive by this pipe, and so none begins until the kernel has let the thread go.
    while starting_thread and Path(f"/proc/self/task/{starting_thread}").exists():  # noqa: ASYNC110
        await asyncio.sleep(0)
    os.set_blocking(pipe.fileno(), False)
    with pipe, contextlib.suppress(BrokenPipeError):
        async for data in feed:
            rest = memoryview(data)
            while rest := rest[pipe.write(rest) or 0 :]:
                await _writable(pipe.fileno())


async def _writable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fd)


async def _outcome(child: Child, call: Call) -> int:
    assert child.stdout and child.stderr
    loop, waited = asyncio.get_running_loop(), Future[int]()
    waited.set_running_or_notify_cancel()
    threading.Thread(target=lambda: waited.set_result(child.wait()), daemon=True).start()
    open_pipes, drained = {child.stdout: call.out, child.stderr: call.err}, asyncio.Event()
    failures: list[OSError] = []

    def read(pipe: IO[bytes]) -> None:
        data = pipe.read(PIPE_BYTES)
        try:
            if data:
                open_pipes[pipe](data)
        except OSError as error:  # a sink's full disk is its caller's failure, not the loop's
            failures.append(error)
        if data == b"" or failures:
            loop.remove_reader(pipe.fileno())
            del open_pipes[pipe]
            pipe.close()
            if not open_pipes:
                drained.set()

    for pipe in open_pipes:
        os.set_blocking(pipe.fileno(), False)
        loop.add_reader(pipe.fileno(), read, pipe)
    try:
        code = await asyncio.wrap_future(waited)
        code = code if code >= 0 else 128 - code
        if call.exited:
            for pipe in list(open_pipes):
                read(pipe)
            call.exited(code)
        await drained.wait()
    finally:
        for pipe in open_pipes:
            loop.remove_reader(pipe.fileno())
            pipe.close()
    if failures:
        raise failures[0]
    return code
