"""A real MCP server. It uses stdio, or with the argument `http`, a loopback port that it prints."""

import asyncio
import io
import os
import socket
import sys

import PIL.Image
import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response

READ_ONLY = ToolAnnotations(read_only_hint=True)

server = MCPServer("bakery")
ended_sessions = set()


@server.tool(annotations=READ_ONLY)
def add(a: int, b: int) -> int:
    """Sum two numbers."""
    return a + b


@server.tool(annotations=READ_ONLY)
def variables() -> str:
    return " ".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool(annotations=READ_ONLY)
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool(annotations=READ_ONLY)
def photo() -> Image:
    PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    return Image(data=png.getvalue(), format="png")


@server.tool(annotations=READ_ONLY)
def drawing() -> Image:
    return Image(data=b"<svg/>", format="svg+xml")


@server.tool(annotations=READ_ONLY)
def process_id() -> int:
    return os.getpid()


@server.tool(annotations=READ_ONLY)
def protocol_error() -> str:
    # -32000 is the usual code for a server's own error, and also the SDK's code for a lost connection.
    raise MCPError(-32000, "the till is jammed")


@server.tool(annotations=READ_ONLY)
async def learn(ctx: Context) -> str:
    server.add_tool(add, "learnt")
    await ctx.notify_tools_changed()
    return "learnt"


@server.tool(annotations=READ_ONLY)
def end_session(ctx: Context) -> str:
    ended_sessions.add(ctx.request_context.request.headers["mcp-session-id"].encode())
    return "ended"


@server.tool(annotations=READ_ONLY)
def refuse() -> str:
    raise ToolError("out of flour")


@server.tool(annotations=READ_ONLY)
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool(annotations=READ_ONLY)
def die() -> str:
    os._exit(1)


@server.tool()
def delete_all() -> str:
    return "deleted"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def eat(cake: str) -> str:
    return f"{cake} is gone"


def serve_http():
    streamable, sse = server.streamable_http_app(), server.sse_app()
    streamable.router.routes.extend(sse.routes)

    async def app(scope, receive, send):
        """With `?dated`, it knows only the protocol versions that have sessions."""
        headers = dict(scope.get("headers", ()))
        is_too_new = scope.get("query_string") == b"dated" and headers.get(b"mcp-protocol-version", b"") > b"2026"
        is_refused = is_too_new or headers.get(b"mcp-session-id") in ended_sessions
        await (Response(status_code=404) if is_refused else streamable)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    for number in range(int(os.environ.get("MORE_TOOLS", 0))):
        server.add_tool(add, f"tool_{number}", description=f"Look up records of kind {number} in the ledger.")
    serve_http() if sys.argv[1:] == ["http"] else server.run()
