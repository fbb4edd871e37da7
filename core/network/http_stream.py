"""One HTTP/1.1 connection: h11 over an asyncio stream."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncIterator

import h11

CHUNK_BYTES = 256 * 1024
MAX_HEAD_BYTES = 64 * 1024
IDLE_SECONDS = 900


class _Reader(asyncio.StreamReader):
    """Unlike `at_eof`, `has_ended` is true even while there are bytes left to read."""

    has_ended = False

    def feed_eof(self) -> None:
        self.has_ended = True
        super().feed_eof()


class HttpStream:
    """Sends and receives h11's events. It raises `OSError` or `h11.ProtocolError`."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], reader: _Reader, writer: asyncio.StreamWriter):
        self.reader, self.writer = reader, writer
        self.state = h11.Connection(role, MAX_HEAD_BYTES)

    @classmethod
    async def wrap(cls, role: type[h11.CLIENT] | type[h11.SERVER], connected: socket.socket) -> HttpStream:
        loop, reader = asyncio.get_running_loop(), _Reader(CHUNK_BYTES)
        if role is h11.CLIENT:
            transport, protocol = await loop.create_connection(
                lambda: asyncio.StreamReaderProtocol(reader), sock=connected
            )
            return cls(role, reader, asyncio.StreamWriter(transport, protocol, reader, loop))
        # Only a writer that comes from this callback takes the server's side in `start_tls`.
        writers: list[asyncio.StreamWriter] = []
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: writers.append(writer))
        await loop.create_connection(lambda: protocol, sock=connected)
        return cls(role, reader, writers.pop())

    @property
    def is_open(self) -> bool:
        return not (self.reader.has_ended or self.writer.is_closing())

    async def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(IDLE_SECONDS):
                self.state.receive_data(await self.reader.read(CHUNK_BYTES))
        return event

    async def receive_body(self) -> AsyncIterator[bytes]:
        """Yield what is left of the current message's body."""
        while self.state.their_state is h11.SEND_BODY and isinstance(event := await self.receive(), h11.Data):
            yield event.data

    async def receive_start(self, limit: int) -> bytes:
        """Return the current message's body, or its start once that is longer than `limit`."""
        body = bytearray()
        async for chunk in self.receive_body():
            body += chunk
            if len(body) > limit:
                break
        return bytes(body)

    async def receive_response(self) -> h11.Response:
        while isinstance(event := await self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionResetError("it closed the connection")
        return event

    async def send(self, event: h11.Event) -> None:
        await self.write(self.state.send(event) or b"")

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():  # uvloop would raise `RuntimeError`
            raise ConnectionResetError("it closed the connection")
        self.writer.write(data)
        async with asyncio.timeout(IDLE_SECONDS):
            await self.writer.drain()

    def start_next_request(self) -> bool:
        """Get ready for another request. Returns False if the connection cannot carry one."""
        if self.state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.state.start_next_cycle()
        return True

    def close(self) -> None:
        self.writer.close()
