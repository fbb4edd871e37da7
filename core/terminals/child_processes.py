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

from core.base.errors import UserError
from core.terminals.landlock import Ruleset
from core.terminals.machine import KILL_TAGGED_SCRIPT, TAG_VARIABLE, ProcessSpec, run_and_capture, sh_argv, stdin_writer

# The warden reads a pipe that only the gateway writes to, so it sees the end of it however the gateway dies.
# Each line lists the process groups that are alive.
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT TERM
while read -r line; do groups=$line; done
{KILL_TAGGED_SCRIPT}
for group in $groups; do kill -9 "-$group"; done
"""

PIPE_BYTES = 65536  # all that one holds

Child = subprocess.Popen[bytes]


class ChildProcesses:
    """Uses `Popen`, which starts a child without copying the gateway's memory map as the event loop's own would."""

    def __init__(self) -> None:
        self.tag_prefix = f"{os.urandom(8).hex()}:"  # starts the name of each of this process's jobs
        self._watchdog: Child | None = None
        self._groups: set[int] = set()

    async def run(
        self,
        call: ProcessSpec,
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
                stdin=subprocess.PIPE if call.stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=directory,
                env={**variables, TAG_VARIABLE: call.tag or self.tag_prefix} if watched else variables,
                start_new_session=True,
            )

        try:
            self._ensure_watchdog()
            child, thread = _start_confined(start, ruleset) if ruleset else (start(), None)
        except (OSError, ValueError) as error:
            raise UserError("Could not start {program}: {cause}", program=call.argv[0], cause=str(error)) from None
        with self._watch(child) if watched else contextlib.nullcontext():
            if not (child.stdin and call.stdin):
                return await _read_until_exit(child, call)
            with child.stdin:
                async with stdin_writer(_write_stdin(child.stdin, call.stdin, thread)):
                    return await _read_until_exit(child, call)

    async def kill_tagged(self, jobs: Sequence[str]) -> None:
        if self._watchdog:
            await run_and_capture(
                lambda call: self.run(call, {"PATH": os.defpath}), *sh_argv(KILL_TAGGED_SCRIPT, *jobs)
            )

    async def close(self) -> None:
        if warden := self._watchdog:
            self._watchdog = None
            await asyncio.to_thread(warden.communicate)

    @contextlib.contextmanager
    def _watch(self, child: Child) -> Iterator[None]:
        self._groups.add(child.pid)
        self._update_watchdog()
        try:
            yield
        finally:
            self._groups.discard(child.pid)
            self._update_watchdog()
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)

    def _ensure_watchdog(self) -> None:
        if self._watchdog is None or self._watchdog.poll() is not None:
            self._watchdog = subprocess.Popen(
                sh_argv(_WATCHDOG_SCRIPT, self.tag_prefix),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )

    def _update_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            with contextlib.suppress(BrokenPipeError):  # the next command starts another
                self._watchdog.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")


def _start_confined(start: Callable[[], Child], ruleset: Ruleset) -> tuple[Child, int]:
    """A throwaway thread confines itself and starts the child, which saves a launcher program or a fork."""

    def confine_and_start() -> tuple[Child, int]:
        ruleset.confine_this_thread()
        return start(), threading.get_native_id()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(confine_and_start).result()


async def _write_stdin(pipe: IO[bytes], feed: AsyncIterable[bytes], starting_thread: int | None) -> None:
    # That thread shares the child's sandbox, so the child could signal or trace the gateway through it.
    # Commands arrive by this pipe, and so none begins until the kernel has let the thread go.
    while starting_thread and Path(f"/proc/self/task/{starting_thread}").exists():  # noqa: ASYNC110
        await asyncio.sleep(0)
    os.set_blocking(pipe.fileno(), False)
    with pipe, contextlib.suppress(BrokenPipeError):
        async for data in feed:
            rest = memoryview(data)
            while rest := rest[pipe.write(rest) or 0 :]:
                await _wait_until_writable(pipe.fileno())


async def _wait_until_writable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fd)


async def _read_until_exit(child: Child, call: ProcessSpec) -> int:
    assert child.stdout and child.stderr
    loop, waited = asyncio.get_running_loop(), Future[int]()
    waited.set_running_or_notify_cancel()
    threading.Thread(target=lambda: waited.set_result(child.wait()), daemon=True).start()
    open_pipes, drained = {child.stdout: call.on_stdout, child.stderr: call.on_stderr}, asyncio.Event()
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
        if call.on_exit:
            for pipe in list(open_pipes):
                read(pipe)
            call.on_exit(code)
        await drained.wait()
    finally:
        for pipe in open_pipes:
            loop.remove_reader(pipe.fileno())
            pipe.close()
    if failures:
        raise failures[0]
    return code
