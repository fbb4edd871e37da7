"""Runs a session with one MCP server through the official SDK."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from typing import Any, TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from core.base.http import proxy_for, tls_context
from core.storage.tasks import Tasks
from core.terminals.terminals import Terminals
from core.tools import scratch
from core.tools.mcp import oauth, server_tools
from core.tools.mcp.calls import Calls, note_refusal
from core.tools.mcp.servers import RETRY_SECONDS, McpConnection, error_message, first_error

STDERR_TAIL_LENGTH = 600
# The system unit makes the user's own caches read-only, and `npx` and `uvx` cannot start without one.
_CACHES = {"XDG_CACHE_HOME": ".cache", "npm_config_cache": ".cache/npm", "UV_CACHE_DIR": ".cache/uv"}


async def run_session(server: McpConnection) -> None:
    """Connect, and keep the server's list of tools up to date until cancelled."""
    changed = asyncio.Event()
    stderr_tail = bytearray()
    seconds = server.settings.connect_timeout

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    try:
        auth = await oauth.auth_for(server) if server.settings.uses_oauth else None
        calls = Calls(server, auth)
        async with (
            asyncio.timeout(seconds) as deadline,
            # Results are not validated: the call has been made, and a model can still use a malformed result.
            Client(
                _transport(server, auth, stderr_tail),
                message_handler=on_message,
                elicitation_callback=calls.on_elicitation,
                cache=None,
                validate_tool_results=False,
            ) as client,
            asyncio.TaskGroup() as group,
        ):
            server.instructions = client.instructions or ""
            if (capability := client.server_capabilities.tools) and capability.list_changed:
                group.create_task(_subscribe(client, changed))
            while True:
                server.set_tools(await server_tools.list_tools(server, client, calls))
                deadline.reschedule(None)
                await changed.wait()
                changed.clear()
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
    except Exception as error:
        if isinstance(refusal := first_error(error), AuthorizationRequiredError):
            note_refusal(server, refusal)
        cause = _describe_error(server, error)
        stderr = server.services.secrets.mask(stderr_tail.decode(errors="replace"))[-STDERR_TAIL_LENGTH:].strip()
        raise ConnectionError(f"{cause}. It said: {stderr}" if stderr else cause) from error


async def _subscribe(client: Client, changed: asyncio.Event) -> None:
    """Set `changed` whenever the server's tools may have changed.

    From protocol 2026-07-28 on, a server sends changes only to subscribers, and does not replay missed ones.
    """
    with contextlib.suppress(ListenNotSupportedError):
        while True:
            with contextlib.suppress(MCPError, OAuthError, SubscriptionLost):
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
    if settings.command or settings.uses_oauth:
        return error_message(error)
    return f"{error_message(error)}. Check its url and headers, or set `auth: oauth` if it wants a sign-in"


@contextlib.asynccontextmanager
async def _transport(server: McpConnection, auth: httpx2.Auth | None, stderr_tail: bytearray) -> AsyncIterator[Any]:
    settings = server.settings
    if settings.command:
        folder = scratch.cache_folder(server.profile, "mcp")
        caches = {name: str(folder / path) for name, path in _CACHES.items()}
        env = caches | server.services.get(Terminals).variables | settings.env
        command = os.path.expanduser(settings.command)  # noqa: PTH111
        # Do not start it in the workspace: `npx` and `python -m` would run files that a sandboxed command left there.
        child = StdioServerParameters(command=command, args=list(settings.args), env=env, cwd=folder)
        with _capture_stderr(stderr_tail) as errors:
            async with _run_program(child, errors, server.services.finishing) as streams:
                yield streams
    elif settings.transport == "sse":
        async with sse_client(
            settings.url, httpx_client_factory=lambda *_, **__: _http_client(server, auth)
        ) as streams:
            yield streams
    else:
        async with (
            _http_client(server, auth) as http,
            streamable_http_client(settings.url, http_client=http) as streams,
        ):
            yield streams


@contextlib.asynccontextmanager
async def _run_program(child: StdioServerParameters, errors: TextIO, finishing: Tasks) -> AsyncIterator[Any]:
    """Run a local server during the block, and yield its streams.

    The SDK ends a server by closing its input, waiting, and then killing it. A cancellation during the wait would skip
    the kill, so the SDK runs in a task that is never cancelled.
    """
    started: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    is_over = asyncio.Event()

    async def run() -> None:
        async with stdio_client(child, errors) as streams:
            started.set_result(streams)
            await is_over.wait()

    async def end() -> None:
        is_over.set()
        await running

    running = asyncio.create_task(run())
    try:
        await asyncio.wait([started, running], return_when=asyncio.FIRST_COMPLETED)
        yield started.result() if started.done() else running.result()
    finally:
        await finishing.shield(end())


def _http_client(server: McpConnection, auth: httpx2.Auth | None) -> httpx2.AsyncClient:
    settings = server.settings
    return httpx2.AsyncClient(
        headers=settings.headers,
        auth=auth,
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
