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

from core.chat.vocabulary import Caller
from core.refusal import Refusal
from core.settings.profiles import Profile
from core.tasks import is_set_within
from core.terminals.children import Children
from core.terminals.machine import END_JOBS, JOB_VARIABLE, Call, Layout, collect, script
from core.terminals.output import Capture
from core.terminals.sandbox import Reach

log = logging.getLogger(__name__)

START_SECONDS = 900  # it may have an image to fetch
STOP_SECONDS = 70  # it may have a snapshot to take
END_SECONDS = 15
BEAT_SECONDS = 30

# The keeper runs for as long as its input is open, or as long as beats arrive on it, and then ends our jobs.
_UNTIL_CLOSED = "cat >/dev/null"
_UNTIL_SILENT = f'while [ "$(timeout {4 * BEAT_SECONDS} head -n 1)" ]; do :; done'
_PROBE = r"""
case $2 in "~" | "~/"*) set -- "$1" "$HOME${2#"~"}";; esac
{ [ "$1" ] && cd -- "$1" 2>/dev/null; } || { mkdir -p -- "$2" && cd -- "$2"; } || exit 1
printf '%s\000%s\000%s' "$(pwd -P)" "$HOME" "$(command -v bash || echo /bin/sh)"
"""


@dataclass(frozen=True)
class Lease:
    """What a machine is made from."""

    children: Children
    variables: dict[str, str]  # for its client program
    profile: Profile
    caller: Caller
    mount: Path | None  # the host's folder to show at `/workspace`, if the backend can
    idle_seconds: float | None


class Remote(ABC):
    needs_beats = False  # whether input stays open there after the gateway has died

    def __init__(self, lease: Lease) -> None:
        self.lease, self.settings = lease, lease.profile.settings.terminal
        self._keeper: asyncio.Task[int] | None = None
        self._released = asyncio.Event()
        self._starting = asyncio.Lock()
        self._busy = 0
        self._idle: asyncio.TimerHandle | None = None
        self._layouts: dict[tuple[str, str], Layout] = {}

    @abstractmethod
    async def hold(self, keeper: Call) -> int:
        """Start the machine, run `keeper` on it, and stop the machine when that ends."""

    @abstractmethod
    async def execute(self, call: Call) -> int:
        """Run it on the machine that is being held."""

    async def client(self, call: Call, *argv: str, directory: Path | str = "/", keeps: bool = False) -> int:
        """Run the backend's own program on the host. One that `keeps` the machine is left to clean up after a crash."""
        lease = self.lease
        return await lease.children.run(
            replace(call, argv=argv), lease.variables, directory=directory, watched=not keeps
        )

    def first_installed(self, *programs: str) -> str:
        for program in programs:
            if found := shutil.which(program, path=self.lease.variables["PATH"]):
                return found
        raise self._unavailable(f"{' or '.join(programs)} is not installed")

    async def with_limits_if_possible(
        self, keeper: Call, hold: Callable[..., Awaitable[int]], limits: Sequence[str]
    ) -> int:
        """For limits that are on by default, and that many hosts cannot enforce."""
        if limits:
            started, errors = False, Capture(2000)

            def hear(data: bytes) -> None:
                nonlocal started
                started = True
                keeper.out(data)

            code = await hold(replace(keeper, out=hear, err=errors.add), *limits)
            if started:
                return code
            log.info("Starting without %s, after: %s", " ".join(limits), errors.text().strip())
        return await hold(replace(keeper, feed=self._lifeline(self._released)))

    async def layout(self, if_there: str, otherwise: str) -> Layout:
        async with self._in_use():
            if (if_there, otherwise) not in self._layouts:
                found = await collect(self.execute, *script(_PROBE, if_there, otherwise))
                if found.code:
                    raise self._unavailable(found.complaint)
                self._layouts[if_there, otherwise] = Layout(*os.fsdecode(found.output).split("\0"))
            return self._layouts[if_there, otherwise]

    async def run(self, call: Call) -> int:
        marked = ("/usr/bin/env", f"{JOB_VARIABLE}={call.job or self.lease.children.name}", *call.argv)
        async with self._in_use():
            return await self.execute(replace(call, argv=marked))

    async def end(self, jobs: Sequence[str]) -> None:
        if not self._is_up:
            return
        try:
            async with asyncio.timeout(END_SECONDS):
                await collect(self.execute, *script(END_JOBS, *jobs))
        except (TimeoutError, Refusal):
            log.warning("The %s machine does not answer, so it is being stopped.", self.settings.backend)
            self._released.set()

    async def close(self) -> None:
        if keeper := self._keeper:
            self._released.set()
            await asyncio.wait([keeper], timeout=STOP_SECONDS)
            keeper.cancel()
            await asyncio.wait([keeper])

    @property
    def _is_up(self) -> bool:
        return self._keeper is not None and not self._keeper.done() and not self._released.is_set()

    @contextlib.asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        self._busy += 1
        if self._idle:
            self._idle.cancel()
        try:
            async with self._starting:
                if not self._is_up:
                    await self._start()
            yield
        finally:
            self._busy -= 1
            if not self._busy and self.lease.idle_seconds:
                self._idle = asyncio.get_running_loop().call_later(self.lease.idle_seconds, self._released.set)

    async def _start(self) -> None:
        await self.close()
        self._layouts.clear()
        self._released, ready, errors = asyncio.Event(), asyncio.Event(), Capture(2000)
        text = f"echo ready\n{_UNTIL_SILENT if self.needs_beats else _UNTIL_CLOSED}\n{END_JOBS}"
        call = Call(
            script(text, self.lease.children.name), lambda _: ready.set(), errors.add, self._lifeline(self._released)
        )

        def ended(keeper: asyncio.Task[int]) -> None:
            if not keeper.cancelled() and (failure := keeper.exception()):
                log.warning("The %s machine failed: %s", self.settings.backend, failure)
                errors.add(str(failure).encode())
            ready.set()

        self._keeper = asyncio.create_task(self.hold(call))
        self._keeper.add_done_callback(ended)
        try:
            await is_set_within(ready, START_SECONDS)
        finally:
            if not ready.is_set():
                self._released.set()
                self._keeper.cancel()
        if not self._is_up:
            raise self._unavailable(errors.text().strip() or "it did not start")

    async def _lifeline(self, released: asyncio.Event) -> AsyncIterator[bytes]:
        while not await is_set_within(released, BEAT_SECONDS if self.needs_beats else None):
            yield b"beat\n"

    def _unavailable(self, why: str) -> Refusal:
        return Refusal("The {backend} backend is unavailable: {cause}", backend=self.settings.backend, cause=why)


@dataclass
class Seat:
    """One workspace on a remote machine."""

    remote: Remote
    if_there: str  # a folder to use if that machine has it
    otherwise: str  # made if need be
    confined: bool
    folder: Path | None
    reach: Reach | None = None

    async def layout(self) -> Layout:
        return await self.remote.layout(self.if_there, self.otherwise)

    async def run(self, call: Call) -> int:
        return await self.remote.run(call)

    async def end(self, jobs: Sequence[str]) -> None:
        await self.remote.end(jobs)
