"""Runs a session with one MCP server through the official SDK, and wraps the server's tools."""

import asyncio
import base64
import contextlib
import json
import mimetypes
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any, TextIO

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from pydantic import ValidationError

from core.base.errors import UserError
from core.base.http import proxy_for, tls_context
from core.base.loose_json import parse_json_object
from core.models.messages import IMAGE_TYPES, Image
from core.models.model import ToolSpec
from core.terminals.terminals import Terminals
from core.tools import scratch
from core.tools.arguments import decode_strings
from core.tools.mcp import policy
from core.tools.mcp.servers import RETRY_SECONDS, McpConnection, error_message, sanitize_name
from core.tools.selection import MCP_PREFIX
from core.tools.tool import Effect, Output, Tool, ToolContext

STDERR_TAIL_LENGTH = 600


@dataclass(frozen=True)
class McpTool(Tool):
    """A tool of an MCP server. The server validates its arguments."""

    server_spec: ToolSpec = field(kw_only=True)

    @property
    def name(self) -> str:
        return self.server_spec.name

    @cached_property
    def spec(self) -> ToolSpec:
        return self.server_spec

    def parse(self, arguments: str) -> dict[str, Any]:
        if (parsed := parse_json_object(arguments)) is not None:
            return {"arguments": decode_strings(parsed, self.spec.parameters)}
        raise UserError("The arguments for {tool} must be a JSON object.", tool=self.name)


async def run_session(server: McpConnection) -> None:
    """Connect, and keep the server's list of tools up to date until cancelled."""
    changed = asyncio.Event()
    stderr_tail = bytearray()
    seconds = server.settings.connect_timeout

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    try:
        async with (
            asyncio.timeout(seconds) as deadline,
            # Results are not validated: the call has been made, and a model can still use a malformed result.
            Client(
                _transport(server, stderr_tail), message_handler=on_message, cache=None, validate_tool_results=False
            ) as client,
            asyncio.TaskGroup() as group,
        ):
            if (capability := client.server_capabilities.tools) and capability.list_changed:
                group.create_task(_subscribe(client, changed))
            while True:
                server.set_tools({tool.name: tool async for tool in _list_tools(server, client)})
                deadline.reschedule(None)
                await changed.wait()
                changed.clear()
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
    except Exception as error:
        cause = _describe_error(server, error)
        stderr = server.services.secrets.mask(stderr_tail.decode(errors="replace"))[-STDERR_TAIL_LENGTH:].strip()
        raise ConnectionError(f"{cause}. It said: {stderr}" if stderr else cause) from error


async def _subscribe(client: Client, changed: asyncio.Event) -> None:
    """Set `changed` whenever the server's tools may have changed.

    From protocol 2026-07-28 on, a server sends changes only to subscribers, and does not replay missed ones.
    """
    with contextlib.suppress(ListenNotSupportedError):
        while True:
            with contextlib.suppress(MCPError, SubscriptionLost):
                async with client.listen(tools_list_changed=True) as changes:
                    changed.set()
                    async for _ in changes:
                        changed.set()
            changed.set()  # if the server is gone, listing its tools will detect that
            await asyncio.sleep(RETRY_SECONDS)


def _describe_error(server: McpConnection, error: Exception) -> str:
    settings = server.settings
    if isinstance(error, TimeoutError):
        return f"it did not answer within {settings.connect_timeout:g} s"
    # A missing program raises `PermissionError` if any folder on the PATH is unreadable.
    if isinstance(error, FileNotFoundError | PermissionError) and settings.command:
        return f"there is no program {settings.command} that can be run. Install it, or give its whole path"
    return error_message(error) if settings.command else f"{error_message(error)}. Check its url and headers"


@contextlib.asynccontextmanager
async def _transport(server: McpConnection, stderr_tail: bytearray) -> AsyncIterator[Any]:
    settings = server.settings
    if settings.command:
        env = server.services.get(Terminals).variables | settings.env
        command = os.path.expanduser(settings.command)  # noqa: PTH111
        # Do not start it in the workspace: `npx` and `python -m` would run files that a sandboxed command left there.
        child = StdioServerParameters(
            command=command, args=list(settings.args), env=env, cwd=scratch.cache_folder(server.profile, "mcp")
        )
        with _capture_stderr(stderr_tail) as errors:
            async with stdio_client(child, errors) as streams:
                yield streams
    elif settings.transport == "sse":
        async with sse_client(settings.url, httpx_client_factory=lambda *_, **__: _http_client(server)) as streams:
            yield streams
    else:
        async with _http_client(server) as http, streamable_http_client(settings.url, http_client=http) as streams:
            yield streams


def _http_client(server: McpConnection) -> httpx2.AsyncClient:
    settings = server.settings
    return httpx2.AsyncClient(
        headers=settings.headers,
        timeout=httpx2.Timeout(settings.connect_timeout, read=None),  # each call has its own timeout
        proxy=proxy_for(settings.url, server.profile.env),
        verify=tls_context(),
        trust_env=False,
    )


@contextlib.contextmanager
def _capture_stderr(tail: bytearray) -> Iterator[TextIO]:
    """Yield a file for a child's stderr, and keep the end of what it writes in `tail`.

    The output may contain secrets, so it must not go straight to a log.
    """
    loop = asyncio.get_running_loop()
    read_fd, write_fd = os.pipe()

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            tail[:] = (tail + os.read(read_fd, 65536))[-10 * STDERR_TAIL_LENGTH :]

    os.set_blocking(read_fd, False)
    loop.add_reader(read_fd, read)
    try:
        with os.fdopen(write_fd, "w") as errors:
            yield errors
    finally:
        read()
        loop.remove_reader(read_fd)
        os.close(read_fd)


async def _list_tools(server: McpConnection, client: Client) -> AsyncIterator[Tool]:
    filters, cursor = server.settings.tools, None
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            matches = partial(fnmatchcase, tool.name)
            if any(map(matches, filters.include or "*")) and not any(map(matches, filters.exclude)):
                hints = tool.annotations or types.ToolAnnotations()
                yield McpTool(
                    partial(_call_tool, server, client, tool.name),
                    MCP_PREFIX + server.name,
                    Effect.READ_ONLY if hints.read_only_hint else Effect.UNREPEATABLE,
                    policy.risk_of(tool.name, hints.read_only_hint, hints.destructive_hint),
                    server_spec=ToolSpec(
                        server.prefix + sanitize_name(tool.name), tool.description or "", tool.input_schema
                    ),
                )
        if not (cursor := page.next_cursor):
            return


async def _call_tool(
    server: McpConnection, client: Client, name: str, ctx: ToolContext, arguments: dict[str, Any]
) -> Output:
    try:
        async with asyncio.timeout(seconds := server.settings.timeout):
            result = await client.call_tool(name, arguments)
    except TimeoutError:
        raise UserError(
            "No answer within {seconds} s. The call may still take effect.", seconds=f"{seconds:g}"
        ) from None
    except SessionNotFoundError as error:
        server.stop(error.message)  # the next call connects again
        raise UserError("The server had ended its session, so the call was not made. Make it again.") from None
    except ConnectionClosedError as error:
        server.stop(error.message)
        raise UserError("The server was lost, so the outcome is unknown: {cause}", cause=error.message) from None
    except MCPError as error:
        raise UserError("The server refused the call: {cause}", cause=error.message) from None
    except ValidationError:
        raise UserError("The server's answer cannot be read. The call may have taken effect.") from None
    return await asyncio.to_thread(_convert_result, server, result)


def _convert_result(server: McpConnection, result: types.CallToolResult) -> Output:
    texts, images = [], []
    for part in result.content:
        if isinstance(part, types.TextContent):
            texts.append(part.text)
        elif isinstance(part, types.ImageContent) and part.mime_type in IMAGE_TYPES:
            file = scratch.new_file(server.profile, f"image{mimetypes.guess_extension(part.mime_type) or ''}")
            file.write_bytes(base64.b64decode(part.data))
            images.append(Image(str(file), part.mime_type))
        elif isinstance(part, types.EmbeddedResource) and isinstance(part.resource, types.TextResourceContents):
            texts.append(part.resource.text)
        else:
            texts.append(f"[{part.uri}]" if isinstance(part, types.ResourceLink) else f"[{part.type} left out]")
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Output("\n".join(texts) or "[no text]", tuple(images), failed=result.is_error)
