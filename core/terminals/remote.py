"""Remote machines. One starts on first use, and stops when it is idle or when the gateway dies."""

import asyncio
import contextlib
import logging
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from core.base.errors import UserError
from core.base.hosts import Endpoint
from core.guard.rights import Rights
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.storage.tasks import wait_for_event
from core.terminals.child_processes import ChildProcesses
from core.terminals.machine import (
    KILL_TAGGED_SCRIPT,
    TAG_VARIABLE,
    ConnectionHandler,
    MachinePaths,
    ProcessSpec,
    run_and_capture,
    sh_argv,
)
from core.terminals.output import OutputBuffer
from core.terminals.proxy_relay import ProxyRelay
from core.terminals.sandbox import PathPolicy
from core.terminals.workspaces import readable_folders, skills_folder

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 900  # long enough to download an image
STOP_TIMEOUT_SECONDS = 70
KILL_TIMEOUT_SECONDS = 15
HEARTBEAT_SECONDS = 30

# A keepalive process runs on the machine until its input closes or heartbeats stop arriving. It then kills every
# process that this gateway started there.
_UNTIL_CLOSED = "cat >/dev/null"
_UNTIL_SILENT = f'while [ "$(timeout {4 * HEARTBEAT_SECONDS} head -n 1)" ]; do :; done'
_PROBE = r"""
case $2 in "~" | "~/"*) set -- "$1" "$HOME${2#"~"}";; esac
{ [ "$1" ] && cd -- "$1" 2>/dev/null; } || { mkdir -p -- "$2" && cd -- "$2"; } || exit 1
printf '%s\000%s\000%s' "$(pwd -P)" "$HOME" "$(command -v bash || echo /bin/sh)"
"""


@dataclass(frozen=True)
class RemoteSpec:
    """Everything needed to start a remote machine."""

    children: ChildProcesses
    variables: dict[str, str]  # for its client program
    profile: Profile
    caller: Caller
    audience: Audience
    mount: Path | None  # the host's folder to mount at `/workspace`, if the backend can
    idle_seconds: float | None

    def read_only_mounts(self) -> list[str]:
        """Create the folders of the audience's files and the team's skills, and return them as `SOURCE:TARGET:ro`."""
        readable = (*readable_folders(self.profile, self.caller, self.audience), skills_folder(self.profile, TEAM))
        folders = [folder.resolve() for folder in readable]
        for folder in folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return [f"{folder}:{folder}:ro" for folder in dict.fromkeys(folders)]


class RemoteMachine(ABC):
    """The base class of every backend except `local`. It starts and stops the machine as needed."""

    needs_heartbeat = False  # True if a process's input stays open there after the gateway has died
    stop_timeout_seconds = STOP_TIMEOUT_SECONDS
    relay: ProxyRelay | None = None  # set if the machine has no network but the gateway's proxy

    def __init__(self, spec: RemoteSpec) -> None:
        self.spec, self.settings = spec, spec.profile.settings.terminal
        self._keepalive: asyncio.Task[int] | None = None
        self._stop_requested = asyncio.Event()
        self._start_lock = asyncio.Lock()
        self._use_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._paths: dict[tuple[str, str], MachinePaths] = {}

    @abstractmethod
    async def keep_running(self, keepalive: ProcessSpec) -> int:
        """Start the machine, run the keepalive process on it, and stop the machine when that process ends."""

    @abstractmethod
    async def execute(self, process: ProcessSpec) -> int:
        """Run a program on the machine, which is already running."""

    async def run_client(
        self, process: ProcessSpec, *argv: str, directory: Path | str = "/", is_keepalive: bool = False
    ) -> int:
        """Run the backend's client program, such as `ssh` or `docker`, on this host.

        The keepalive's client is never killed, so that it can stop the machine after the gateway crashes.
        """
        return await self.spec.children.run(
            replace(process, argv=argv), self.spec.variables, directory=directory, watched=not is_keepalive
        )

    def find_program(self, *programs: str) -> str:
        """Return the path of the first of these programs that is installed."""
        for program in programs:
            if found := shutil.which(program, path=self.spec.variables["PATH"]):
                return found
        raise self._unavailable(f"{' or '.join(programs)} is not installed")

    async def try_with_limits(
        self, keepalive: ProcessSpec, start: Callable[..., Awaitable[int]], limits: Sequence[str]
    ) -> int:
        """Start the machine with resource limits, and without them if that fails.

        These limits are on by default, but many hosts cannot enforce them.
        """
        if limits:
            started, errors = False, OutputBuffer(2000)

            def on_stdout(data: bytes) -> None:
                nonlocal started
                started = True
                keepalive.on_stdout(data)

            code = await start(replace(keepalive, on_stdout=on_stdout, on_stderr=errors.add), *limits)
            if started:
                return code
            log.info("Starting without %s, which failed: %s", " ".join(limits), errors.text().strip())
        return await start(replace(keepalive, stdin=self._keepalive_input(self._stop_requested)))

    async def paths(self, preferred: str, fallback: str) -> MachinePaths:
        """Return the machine's paths. The workspace is `preferred` if that exists, and otherwise `fallback`."""
        async with self._in_use():
            if (preferred, fallback) not in self._paths:
                found = await run_and_capture(self.execute, *sh_argv(_PROBE, preferred, fallback))
                if found.code:
                    raise self._unavailable(found.stderr)
                self._paths[preferred, fallback] = MachinePaths(*os.fsdecode(found.stdout).split("\0"))
            return self._paths[preferred, fallback]

    async def locate_proxy(self, on_connection: ConnectionHandler, bundle: Path) -> tuple[Endpoint, str]:
        assert self.relay
        async with self._in_use():
            return await self.relay.attach(on_connection, bundle)

    async def run(self, process: ProcessSpec) -> int:
        tagged = ("/usr/bin/env", f"{TAG_VARIABLE}={process.tag or self.spec.children.tag_prefix}", *process.argv)
        async with self._in_use():
            return await self.execute(replace(process, argv=tagged))

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        """Kill the tagged processes. If the machine does not respond, stop the machine instead."""
        if not self._is_up:
            return
        try:
            async with asyncio.timeout(KILL_TIMEOUT_SECONDS):
                await run_and_capture(self.execute, *sh_argv(KILL_TAGGED_SCRIPT, *tags))
        except (TimeoutError, UserError):
            log.warning("The %s machine does not answer, so it is being stopped.", self.settings.backend)
            self._stop_requested.set()

    async def close(self) -> None:
        if keepalive := self._keepalive:
            self._stop_requested.set()
            await asyncio.wait([keepalive], timeout=self.stop_timeout_seconds)
            keepalive.cancel()
            await asyncio.wait([keepalive])

    @property
    def _is_up(self) -> bool:
        return self._keepalive is not None and not self._keepalive.done() and not self._stop_requested.is_set()

    @contextlib.asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        """Start the machine if necessary, and keep its idle timer from running during the block."""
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
        script = f"echo ready\n{_UNTIL_SILENT if self.needs_heartbeat else _UNTIL_CLOSED}\n{KILL_TAGGED_SCRIPT}"
        process = ProcessSpec(
            sh_argv(script, self.spec.children.tag_prefix),
            lambda _: ready.set(),
            errors.add,
            self._keepalive_input(self._stop_requested),
        )

        def on_keepalive_done(keepalive: asyncio.Task[int]) -> None:
            if not keepalive.cancelled() and (failure := keepalive.exception()):
                log.warning("The %s machine failed: %s", self.settings.backend, failure)
                errors.add(str(failure).encode())
            ready.set()

        self._keepalive = asyncio.create_task(self._keep_running_with_relay(process))
        self._keepalive.add_done_callback(on_keepalive_done)
        try:
            await wait_for_event(ready, START_TIMEOUT_SECONDS)
        finally:
            if not ready.is_set():
                self._stop_requested.set()
                self._keepalive.cancel()
        if not self._is_up:
            raise self._unavailable(errors.text().strip() or "it did not start")

    async def _keep_running_with_relay(self, keepalive: ProcessSpec) -> int:
        async with self.relay.serving() if self.relay else contextlib.nullcontext():
            return await self.keep_running(keepalive)

    async def _keepalive_input(self, stop_requested: asyncio.Event) -> AsyncIterator[bytes]:
        while not await wait_for_event(stop_requested, HEARTBEAT_SECONDS if self.needs_heartbeat else None):
            yield b"beat\n"

    def _unavailable(self, cause: str) -> UserError:
        return UserError("The {backend} backend is unavailable: {cause}", backend=self.settings.backend, cause=cause)


@dataclass
class RemoteWorkspace:
    """One workspace on a remote machine."""

    remote: RemoteMachine
    preferred_folder: str  # used if it exists on that machine
    fallback_folder: str  # created if necessary
    confined: bool
    folder: Path | None
    path_policy: PathPolicy | None = None

    @property
    def uses_proxy(self) -> bool:
        return self.remote.relay is not None

    async def locate_proxy(self, on_connection: ConnectionHandler, bundle: Path) -> tuple[Endpoint, str]:
        return await self.remote.locate_proxy(on_connection, bundle)

    def with_rights(self, rights: Rights) -> Self:
        return self

    async def paths(self) -> MachinePaths:
        return await self.remote.paths(self.preferred_folder, self.fallback_folder)

    async def run(self, process: ProcessSpec) -> int:
        return await self.remote.run(process)

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        await self.remote.kill_tagged(tags)
