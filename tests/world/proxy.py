"""An HTTP or SOCKS proxy on loopback."""

import asyncio
import contextlib

from tests.world.host import free_port


@contextlib.asynccontextmanager
async def proxy_to(port, scheme):
    """Forward every connection to `port` on loopback, whatever it asks for.

    Yields the proxy's URL and a buffer of the bytes that it carried.
    """
    carried = bytearray()

    async def copy(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                carried.extend(data)
                writer.write(data)

    async def serve(reader, writer):
        for reply in [b"\5\0", b"\5\0\0\1" + bytes(6)] if scheme == "socks5" else [b"HTTP/1.1 200 OK\r\n\r\n"]:
            await reader.read(512)
            writer.write(reply)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", free_port()) as server:
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}", carried
