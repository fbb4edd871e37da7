"""Starts processes on this host, and makes sure that none outlives the gateway."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import AsyncIterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO

from core.base.errors import UserError
from core.storage.tasks import retry_storage
from core.terminals.confinement.disk_space import restrict_if_full
from core.terminals.confinement.process_trees import ProcessTrees
from core.terminals.confinement.supervisor import Child, Supervisor
from core.terminals.machine import KILL_TAGGED_SCRIPT, TAG_VARIABLE, ProcessSpec, sh_argv, stdin_writer
from core.terminals.sandbox import Sandbox

# The watchdog reads a pipe that only the gateway writes to. Each line lists the process groups that are alive.
# However the gateway dies, the pipe closes, and the watchdog then kills the gateway's children. It finds
# confined processes by their marker, whose prefix is its first argument, and the others by their tag.
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT TERM
while read -r line; do groups=$line; done
for signal in STOP STOP KILL KILL; do
    for file in $(grep -ls "^Max file locks  *$1" /proc/[0-9]*/limits); do
        file=${{file#/proc/}}; kill -s $signal "${{file%/limits}}"
    done
done
shift
{KILL_TAGGED_SCRIPT}
for group in $groups; do kill -9 "-$group"; done
"""

# A confined program waits behind this script until its limits are set and the thread that started it is gone.
_WAIT_SCRIPT = 'read -r _ && exec "$@"'

# Such a Python holds its lock while a child of `vfork` opens /proc/self/fd, which the supervisor's thread must answer.
_VFORK_CAN_DEADLOCK = sys.version_info < (3, 11, 5) and not sysconfig.get_config_var("HAVE_CLOSE_RANGE")

PIPE_BYTES = 65536  # the capacity of a pipe
# A throttled process's output is read at full speed up to the burst, and after that at the steady rate.
BURST_BYTES = 64_000_000
STEADY_BYTES_PER_SECOND = 2_000_000
PAUSE_SECONDS = 0.01


class ChildProcesses:
    """Runs and kills child processes.

    It uses `Popen`, because the event loop's own subprocess support would copy the gateway's memory map for each child.
    """

    def __init__(self) -> None:
        self.tag_prefix = f"{os.urandom(8).hex()}:"  # the start of every child's tag
        self._watchdog: Child | None = None
        self._groups: set[int] = set()
        self._trees = ProcessTrees()
        self._supervisors: set[Supervisor] = set()

    async def run(
        self,
        spec: ProcessSpec,
        variables: Mapping[str, str],
        *,
        directory: Path | str = "/",
        sandbox: Sandbox | None = None,
        watched: bool = True,
    ) -> int:
        """Run a program, and return its exit code once its output has ended. Cancelling kills the process group.

        A child that is not `watched` is never killed. It must exit by itself when its input closes.
        """
        tag = spec.tag or self.tag_prefix
        sandbox = sandbox and restrict_if_full(sandbox, spec.on_refusal)

        def start() -> Child:
            return subprocess.Popen(
                sh_argv(_WAIT_SCRIPT, *spec.argv) if sandbox else spec.argv,
                stdin=subprocess.PIPE if spec.stdin or sandbox else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=directory,
                env={**variables, TAG_VARIABLE: tag} if watched else variables,
                start_new_session=True,
                group=os.getegid() if sandbox and _VFORK_CAN_DEADLOCK else None,  # naming a group selects `fork`
            )

        async def attempt() -> tuple[Child, int | None]:
            self._ensure_watchdog()
            return Supervisor(sandbox, spec, self._supervisors).start(start) if sandbox else (start(), None)

        try:
            child, thread = await retry_storage(attempt)  # waits for a free descriptor, thread or process slot
        except (OSError, ValueError) as error:
            raise UserError("Could not start {program}: {cause}", program=spec.argv[0], cause=str(error)) from None
        with self._watch(child) if watched else contextlib.nullcontext():
            if not child.stdin:
                return await _read_until_exit(child, spec)
            with child.stdin:
                if sandbox:
                    self._trees.add(child.pid, tag, sandbox, spec.on_refusal)
                async with stdin_writer(_write_stdin(child.stdin, spec.stdin, thread)):
                    return await _read_until_exit(child, spec)

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        """Kill every process whose tag starts with one of these."""
        if self._watchdog:
            self._trees.kill(tags)

    async def close(self) -> None:
        self._trees.close()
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
                sh_argv(_WATCHDOG_SCRIPT, str(self._trees.marker_prefix), self.tag_prefix),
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


async def _write_stdin(pipe: IO[bytes], chunks: AsyncIterable[bytes] | None, starting_thread: int | None) -> None:
    os.set_blocking(pipe.fileno(), False)
    with pipe, contextlib.suppress(BrokenPipeError):
        if starting_thread:
            # That thread shares the child's sandbox, so the child could signal or trace the gateway through it.
            while Path(f"/proc/self/task/{starting_thread}").exists():  # noqa: ASYNC110
                await asyncio.sleep(0)
            pipe.write(b"\n")
        if chunks is None:
            return
        async for data in chunks:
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


class _Throttle:
    """A token bucket for one process's output."""

    def __init__(self) -> None:
        self._allowance, self._counted_at = float(BURST_BYTES), time.monotonic()

    def delay_after(self, size: int) -> float:
        """Count bytes that were read, and return the seconds to wait before reading more."""
        now = time.monotonic()
        earned = (now - self._counted_at) * STEADY_BYTES_PER_SECOND
        self._allowance, self._counted_at = min(BURST_BYTES, self._allowance + earned) - size, now
        # Waiting until a whole pipe's worth is earned keeps a program that writes small pieces from waking us often.
        return (PIPE_BYTES - self._allowance) / STEADY_BYTES_PER_SECOND if self._allowance < 0 else 0


async def _read_until_exit(child: Child, spec: ProcessSpec) -> int:
    """Pass the child's output to its callbacks until it has exited and both pipes are closed."""
    assert child.stdout and child.stderr
    loop, waited = asyncio.get_running_loop(), Future[int]()
    waited.set_running_or_notify_cancel()
    threading.Thread(target=lambda: waited.set_result(child.wait()), daemon=True).start()
    open_pipes, drained = {child.stdout: spec.on_stdout, child.stderr: spec.on_stderr}, asyncio.Event()
    failures: list[OSError] = []
    throttle = _Throttle()

    def listen(pipe: IO[bytes], delay: float = 0) -> None:
        """Read from the pipe whenever it has data, once the delay and any pause are over."""
        if pipe.closed:
            return
        if delay := delay or (PAUSE_SECONDS if spec.is_paused and spec.is_paused() else 0):
            loop.remove_reader(pipe.fileno())
            loop.call_later(delay, listen, pipe)
        else:
            loop.add_reader(pipe.fileno(), read, pipe)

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
        elif data and ((delay := throttle.delay_after(len(data)) if spec.throttled else 0) or spec.is_paused):
            listen(pipe, delay)

    for pipe in open_pipes:
        os.set_blocking(pipe.fileno(), False)
        listen(pipe)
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
