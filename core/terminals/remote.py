"""The life of a machine other than the host: started on first use, and ended by idleness or by the gateway's death."""

import asyncio
import contextlib
import logging
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from core.base.errors import UserError
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.storage.tasks import wait_for_event
from core.terminals.child_processes import ChildProcesses
from core.terminals.machine import KILL_TAGGED_SCRIPT, TAG_VARIABLE, MachinePaths, ProcessSpec, run_and_capture, sh_argv
from core.terminals.output import OutputBuffer
from core.terminals.sandbox import PathPolicy

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 900  # it may have an image to fetch
STOP_TIMEOUT_SECONDS = 70  # it may have a snapshot to take
KILL_TIMEOUT_SECONDS = 15
HEARTBEAT_SECONDS = 30

# The keeper runs for as long as its input is open, or as long as beats arrive on it, and then ends our jobs.
_UNTIL_CLOSED = "cat >/dev/null"
_UNTIL_SILENT = f'while [ "$(timeout {4 * HEARTBEAT_SECONDS} head -n 1)" ]; do :; done'
_PROBE = r"""
case $2 in "~" | "~/"*) set -- "$1" "$HOME${2#"~"}";; esac
{ [ "$1" ] && cd -- "$1" 2>/dev/null; } || { mkdir -p -- "$2" && cd -- "$2"; } || exit 1
printf '%s\000%s\000%s' "$(pwd -P)" "$HOME" "$(command -v bash || echo /bin/sh)"
"""


@dataclass(frozen=True)
class RemoteSpec:
    """What a machine is made from."""

    children: ChildProcesses
    variables: dict[str, str]  # for its client program
    profile: Profile
    caller: Caller
    mount: Path | None  # the host's folder to show at `/workspace`, if the backend can
    idle_seconds: float | None


class RemoteMachine(ABC):
    needs_heartbeat = False  # whether input stays open there after the gateway has died

    def __init__(self, lease: RemoteSpec) -> None:
        self.spec, self.settings = lease, lease.profile.settings.terminal
        self._keepalive: asyncio.Task[int] | None = None
        self._stop_requested = asyncio.Event()
        self._start_lock = asyncio.Lock()
        self._use_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._paths: dict[tuple[str, str], MachinePaths] = {}

    @abstractmethod
    async def keep_running(self, keeper: ProcessSpec) -> int:
        """Start the machine, run `keeper` on it, and stop the machine when that ends."""

    @abstractmethod
    async def execute(self, call: ProcessSpec) -> int:
        """Run it on the machine that is being held."""

    async def run_client(
        self, call: ProcessSpec, *argv: str, directory: Path | str = "/", is_keepalive: bool = False
    ) -> int:
        """Run the backend's own program on the host. One that `keeps` the machine is left to clean up after a crash."""
        lease = self.spec
        return await lease.children.run(
            replace(call, argv=argv), lease.variables, directory=directory, watched=not is_keepalive
        )

    def find_program(self, *programs: str) -> str:
        for program in programs:
            if found := shutil.which(program, path=self.spec.variables["PATH"]):
                return found
        raise self._unavailable(f"{' or '.join(programs)} is not installed")

    async def try_with_limits(
        self, keeper: ProcessSpec, hold: Callable[..., Awaitable[int]], limits: Sequence[str]
    ) -> int:
        """For limits that are on by default, and that many hosts cannot enforce."""
        if limits:
            started, errors = False, OutputBuffer(2000)

            def hear(data: bytes) -> None:
                nonlocal started
                started = True
                keeper.on_stdout(data)

            code = await hold(replace(keeper, on_stdout=hear, on_stderr=errors.add), *limits)
            if started:
                return code
            log.info("Starting without %s, after: %s", " ".join(limits), errors.text().strip())
        return await hold(replace(keeper, stdin=self._keepalive_input(self._stop_requested)))

    async def paths(self, if_there: str, otherwise: str) -> MachinePaths:
        async with self._in_use():
            if (if_there, otherwise) not in self._paths:
                found = await run_and_capture(self.execute, *sh_argv(_PROBE, if_there, otherwise))
                if found.code:
                    raise self._unavailable(found.stderr)
                self._paths[if_there, otherwise] = MachinePaths(*os.fsdecode(found.stdout).split("\0"))
            return self._paths[if_there, otherwise]

    async def run(self, call: ProcessSpec) -> int:
        marked = ("/usr/bin/env", f"{TAG_VARIABLE}={call.tag or self.spec.children.tag_prefix}", *call.argv)
        async with self._in_use():
            return await self.execute(replace(call, argv=marked))

    async def kill_tagged(self, jobs: Sequence[str]) -> None:
        if not self._is_up:
            return
        try:
            async with asyncio.timeout(KILL_TIMEOUT_SECONDS):
                await run_and_capture(self.execute, *sh_argv(KILL_TAGGED_SCRIPT, *jobs))
        except (TimeoutError, UserError):
            log.warning("The %s machine does not answer, so it is being stopped.", self.settings.backend)
            self._stop_requested.set()

    async def close(self) -> None:
        if keeper := self._keepalive:
            self._stop_requested.set()
            await asyncio.wait([keeper], timeout=STOP_TIMEOUT_SECONDS)
            keeper.cancel()
            await asyncio.wait([keeper])

    @property
    def _is_up(self) -> bool:
        return self._keepalive is not None and not self._keepalive.done() and not self._stop_requested.is_set()

    @contextlib.asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        self._use_count += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            async with self._start_lock:
                if not self._is_up:
                    await self._start()
            yield
        finally:
            self._use_count -= 1
            if not self._use_count and self.spec.idle_seconds:
                self._idle_timer = asyncio.get_running_loop().call_later(
                    self.spec.idle_seconds, self._stop_requested.set
                )

    async def _start(self) -> None:
        await self.close()
        self._paths.clear()
        self._stop_requested, ready, errors = asyncio.Event(), asyncio.Event(), OutputBuffer(2000)
        text = f"echo ready\n{_UNTIL_SILENT if self.needs_heartbeat else _UNTIL_CLOSED}\n{KILL_TAGGED_SCRIPT}"
        call = ProcessSpec(
            sh_argv(text, self.spec.children.tag_prefix),
            lambda _: ready.set(),
            errors.add,
            self._keepalive_input(self._stop_requested),
        )

        def ended(keeper: asyncio.Task[int]) -> None:
            if not keeper.cancelled() and (failure := keeper.exception()):
                log.warning("The %s machine failed: %s", self.settings.backend, failure)
                errors.add(str(failure).encode())
            ready.set()

        self._keepalive = asyncio.create_task(self.keep_running(call))
        self._keepalive.add_done_callback(ended)
        try:
            await wait_for_event(ready, START_TIMEOUT_SECONDS)
        finally:
            if not ready.is_set():
                self._stop_requested.set()
                self._keepalive.cancel()
        if not self._is_up:
            raise self._unavailable(errors.text().strip() or "it did not start")

    async def _keepalive_input(self, released: asyncio.Event) -> AsyncIterator[bytes]:
        while not await wait_for_event(released, HEARTBEAT_SECONDS if self.needs_heartbeat else None):
            yield b"beat\n"

    def _unavailable(self, why: str) -> UserError:
        return UserError("The {backend} backend is unavailable: {cause}", backend=self.settings.backend, cause=why)


@dataclass
class RemoteWorkspace:
    """One workspace on a remote machine."""

    remote: RemoteMachine
    preferred_folder: str  # a folder to use if that machine has it
    fallback_folder: str  # made if need be
    confined: bool
    folder: Path | None
    path_policy: PathPolicy | None = None

    async def paths(self) -> MachinePaths:
        return await self.remote.paths(self.preferred_folder, self.fallback_folder)

    async def run(self, call: ProcessSpec) -> int:
        return await self.remote.run(call)

    async def kill_tagged(self, jobs: Sequence[str]) -> None:
        await self.remote.kill_tagged(jobs)
