"""A long-lived process that the gateway talks to through its standard input and output."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from core.terminals.machine import ConnectionHandler, ProcessSpec, Runner
from core.terminals.output import OutputBuffer, Refusals

MAX_LINE_BYTES = 16_000_000


class _Flow(asyncio.ReadTransport):
    """Learns from a `StreamReader` when its buffer is full."""

    paused = False

    def pause_reading(self) -> None:
        self.paused = True

    def resume_reading(self) -> None:
        self.paused = False


class PipedProcess:
    """Get one from `Terminals.open_process`. The process waits while much of its output is unread."""

    def __init__(self, run: Runner, argv: Sequence[str], tag: str, on_connection: ConnectionHandler | None) -> None:
        self.stdout = asyncio.StreamReader(MAX_LINE_BYTES)
        self.stderr = OutputBuffer(64_000)
        self.refusals = Refusals()
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.stdout.set_transport(flow := _Flow())
        spec = ProcessSpec(
            argv,
            self.stdout.feed_data,
            self.stderr.add,
            self._chunks(),
            tag,
            on_connection=on_connection,
            on_refusal=self.refusals.add,
            is_paused=lambda: flow.paused,
        )
        self._task = asyncio.ensure_future(run(spec))
        self._task.add_done_callback(lambda task: self.stdout.feed_eof())

    def write(self, data: bytes | None) -> None:
        """Send data to the process. None closes its input."""
        self._input.put_nowait(data)

    async def wait(self) -> int:
        """Return the exit code once the output has ended. Raises `UserError` if the process could not be started."""
        return await asyncio.shield(self._task)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while (data := await self._input.get()) is not None:
            yield data
