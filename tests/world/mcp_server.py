"""A real MCP server. It speaks on stdio, or with `http`, on a loopback port that it prints."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("bakery")


@server.tool()
def add(a: int, b: int) -> int:
    """Sum two numbers."""
    return a + b


@server.tool()
def variables() -> str:
    return " ".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def photo() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("out of flour")


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def delete_all() -> str:
    return "deleted"


def serve_http():
    streamable, sse = server.streamable_http_app(), server.sse_app()
    streamable.router.routes.extend(sse.routes)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(streamable, log_level="critical")).run([listener])


if __name__ == "__main__":
    for number in range(int(os.environ.get("MORE_TOOLS", 0))):
        server.add_tool(add, f"tool_{number}", description=f"Look up records of kind {number} in the ledger.")
    serve_http() if sys.argv[1:] == ["http"] else server.run()
