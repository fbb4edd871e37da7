"""The `daytona` backend. A persistent sandbox keeps its disk when it stops, and is found again by its name."""

import asyncio
import base64
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterator

from daytona import AsyncDaytona, AsyncDaytonaV2Client, DaytonaConfig, DaytonaConnectionError, DaytonaError
from daytona.v2 import AsyncProcessHandle, AsyncSandbox, LifecyclePolicyOptions, Resources, StreamLogEvent

from core.base.errors import UserError
from core.terminals.machine import ProcessSpec, stdin_writer
from core.terminals.remote import START_TIMEOUT_SECONDS, RemoteMachine
from core.terminals.workspaces import caller_hash, short_hash

MAX_LIFETIME_SECONDS = 24 * 3600
CHUNK_BYTES = 1 << 19
MAX_DISCONNECTS = 5  # of one log stream within a minute


class Daytona(RemoteMachine):
    needs_heartbeat = True
    _sandbox: AsyncSandbox

    async def keep_running(self, keepalive: ProcessSpec) -> int:
        if not (key := self.spec.profile.env.get("DAYTONA_API_KEY")):
            raise UserError("DAYTONA_API_KEY is not set.")
        with _translate_errors():
            async with AsyncDaytona(DaytonaConfig(api_key=key)) as daytona:
                self._sandbox = sandbox = await self._find_or_create(daytona.v2)
                try:
                    if sandbox.state in ("stopping", "pausing"):
                        await sandbox.wait(until=("stopped", "paused"))
                    if sandbox.state in ("stopped", "paused"):
                        await sandbox.start(timeout=START_TIMEOUT_SECONDS)
                    await sandbox.wait(timeout=START_TIMEOUT_SECONDS)
                    return await self.execute(keepalive)
                finally:
                    # An error here would hide the original one, and the idle timeout stops the sandbox anyway.
                    with contextlib.suppress(DaytonaError):
                        await (sandbox.stop() if self.settings.container_persistent else sandbox.delete())

    async def execute(self, spec: ProcessSpec) -> int:
        with _translate_errors():
            process = await self._sandbox.process.start(argv=list(spec.argv), stdin="open")
            async with stdin_writer(_write_stdin(process, spec.stdin)):
                async for event in _stream_logs(process):
                    if event.type == "log":
                        sink = spec.on_stderr if event.frame.channel == "stderr" else spec.on_stdout
                        sink(base64.b64decode(event.frame.data))
                    elif event.type == "warning":  # incomplete output must not be mistaken for a whole file
                        raise UserError("Daytona dropped part of the output: {cause}", cause=event.message)
                code = (await process.wait()).exit_code
        return 137 if code is None else code

    async def _find_or_create(self, api: AsyncDaytonaV2Client) -> AsyncSandbox:
        settings, name = self.settings, None
        if settings.container_persistent:
            name = "talaria-" + caller_hash(
                self.spec.caller, self.spec.audience, self.spec.profile.home.path, settings.daytona_image
            )
            for found in await api.find_by_name(name):
                return found
        # The sandbox becomes idle only after the gateway has died and the keepalive process has exited.
        policy = LifecyclePolicyOptions(timeout_seconds=MAX_LIFETIME_SECONDS, idle_expiry_seconds=300)
        policy["on_timeout"] = policy["on_idle_timeout"] = "stop" if settings.container_persistent else "delete"
        resources = Resources(
            cpu=settings.container_cpu or None,
            memory_mib=settings.container_memory or None,
            disk_mib=settings.container_disk or None,
        )
        # Naming the image means that Daytona imports it only once.
        image = await api.images.pull(settings.daytona_image, name=f"talaria-{short_hash(settings.daytona_image)}")
        return await api.create(
            image.id, name=name, resources=resources, persistent=settings.container_persistent, lifecycle_policy=policy
        )


async def _stream_logs(process: AsyncProcessHandle) -> AsyncIterator[StreamLogEvent]:
    """Yield a process's log events, reconnecting when the stream drops.

    A long, silent stream is likely to drop, and the SDK does not resume it.
    """
    cursor, disconnects = None, deque[float](maxlen=MAX_DISCONNECTS)
    while True:
        try:
            async for event in process.stream_logs(cursor=cursor, encoding="base64"):
                cursor = event.cursor
                yield event
            return
        except DaytonaConnectionError:
            disconnects.append(time.monotonic())
            if len(disconnects) == MAX_DISCONNECTS and disconnects[-1] - disconnects[0] < 60:
                raise
            await asyncio.sleep(len(disconnects) - 1)


async def _write_stdin(process: AsyncProcessHandle, chunks: AsyncIterable[bytes] | None) -> None:
    with contextlib.suppress(DaytonaError):  # the process may exit without reading all its input
        if chunks:
            async for data in chunks:
                for start in range(0, len(data), CHUNK_BYTES):
                    await process.write_stdin(data[start : start + CHUNK_BYTES])
    with contextlib.suppress(DaytonaError):  # even after a failed write, or the process would wait for more
        await process.close_stdin()


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except DaytonaError as error:
        raise UserError("Daytona failed: {cause}", cause=str(error)) from None
