"""Starts processes on this host, and makes sure that none outlives the gateway."""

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

# The watchdog reads a pipe that only the gateway writes to. Each line lists the process groups that are alive.
# However the gateway dies, the pipe closes, and the watchdog then kills the gateway's children.
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT TERM
while read -r line; do groups=$line; done
{KILL_TAGGED_SCRIPT}
for group in $groups; do kill -9 "-$group"; done
"""

PIPE_BYTES = 65536  # the capacity of a pipe

Child = subprocess.Popen[bytes]


class ChildProcesses:
    """Runs and kills child processes.

    It uses `Popen`, because the event loop's own subprocess support would copy the gateway's memory map for each child.
    """

    def __init__(self) -> None:
        self.tag_prefix = f"{os.urandom(8).hex()}:"  # the start of every child's tag
        self._watchdog: Child | None = None
        self._groups: set[int] = set()

    async def run(
        self,
        spec: ProcessSpec,
        variables: Mapping[str, str],
        *,
        directory: Path | str = "/",
        ruleset: Ruleset | None = None,
        watched: bool = True,
    ) -> int:
        """Run a program, and return its exit code once its output has ended. Cancelling kills the process group.

        A child that is not `watched` is never killed. It must exit by itself when its input closes.
        """

        def start() -> Child:
            return subprocess.Popen(
                spec.argv,
                stdin=subprocess.PIPE if spec.stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=directory,
                env={**variables, TAG_VARIABLE: spec.tag or self.tag_prefix} if watched else variables,
                start_new_session=True,
            )

        try:
            self._ensure_watchdog()
            child, thread = _start_confined(start, ruleset) if ruleset else (start(), None)
        except (OSError, ValueError) as error:
            raise UserError("Could not start {program}: {cause}", program=spec.argv[0], cause=str(error)) from None
        with self._watch(child) if watched else contextlib.nullcontext():
            if not (child.stdin and spec.stdin):
                return await _read_until_exit(child, spec)
            with child.stdin:
                async with stdin_writer(_write_stdin(child.stdin, spec.stdin, thread)):
                    return await _read_until_exit(child, spec)

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        """Kill every process whose tag starts with one of these."""
        if self._watchdog:
            await run_and_capture(
                lambda spec: self.run(spec, {"PATH": os.defpath}), *sh_argv(KILL_TAGGED_SCRIPT, *tags)
            )

    async def close(self) -> None:
        if watchdog := self._watchdog:
            self._watchdog = None
            await asyncio.to_thread(watchdog.communicate)

    @contextlib.contextmanager
    def _watch(self, child: Child) -> Iterator[None]:
        """Register the child with the watchdog, and kill its group if it is still running afterwards."""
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
            with contextlib.suppress(BrokenPipeError):  # the next command starts a new watchdog
                self._watchdog.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")


def _start_confined(start: Callable[[], Child], ruleset: Ruleset) -> tuple[Child, int]:
    """Start a child inside the sandbox, and return it with the id of the thread that started it.

    A temporary thread confines itself and then starts the child, which avoids a launcher program or a fork.
    """

    def confine_and_start() -> tuple[Child, int]:
        ruleset.confine_this_thread()
        return start(), threading.get_native_id()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(confine_and_start).result()


async def _write_stdin(pipe: IO[bytes], chunks: AsyncIterable[bytes], starting_thread: int | None) -> None:
    # The starting thread shares the child's sandbox, so the child could signal or trace the gateway through it.
    # Commands are sent through this pipe, so waiting here means that none starts until that thread is gone.
    while starting_thread and Path(f"/proc/self/task/{starting_thread}").exists():  # noqa: ASYNC110
        await asyncio.sleep(0)
    os.set_blocking(pipe.fileno(), False)
    with pipe, contextlib.suppress(BrokenPipeError):
        async for data in chunks:
            rest = memoryview(data)
            while True:
                written = pipe.write(rest) or 0
                rest = rest[written:]
                if not rest:
                    break
                await _wait_until_writable(pipe.fileno())


async def _wait_until_writable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fd)


async def _read_until_exit(child: Child, spec: ProcessSpec) -> int:
    """Pass the child's output to its callbacks until it has exited and both pipes are closed."""
    assert child.stdout and child.stderr
    loop, waited = asyncio.get_running_loop(), Future[int]()
    waited.set_running_or_notify_cancel()
    threading.Thread(target=lambda: waited.set_result(child.wait()), daemon=True).start()
    open_pipes, drained = {child.stdout: spec.on_stdout, child.stderr: spec.on_stderr}, asyncio.Event()
    failures: list[OSError] = []

    def read(pipe: IO[bytes]) -> None:
        data = pipe.read(PIPE_BYTES)
        try:
            if data:
                open_pipes[pipe](data)
        except OSError as error:  # such as a full disk; raised to the caller below, not into the event loop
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
        code = code if code >= 0 else 128 - code  # a signal is reported as the shell would report it
        if spec.on_exit:
            for pipe in list(open_pipes):
                read(pipe)
            spec.on_exit(code)
        await drained.wait()
    finally:
        for pipe in open_pipes:
            loop.remove_reader(pipe.fileno())
            pipe.close()
    if failures:
        raise failures[0]
    return code
