"""A Socket Mode client, which passes envelopes from Slack's socket to a Bolt app.

The SDK's own client reconnects forever without reporting it, so a disconnected bot would look healthy and would not
catch up on missed messages.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable

import aiohttp
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from adapters.common.errors import translate_network_errors
from adapters.slack.api import Json, SlackApi
from core.platforms.adapter import NotSent, PlatformError, Rejected
from core.storage.tasks import Tasks

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 30
HELLO_TIMEOUT_SECONDS = 15
_UNINSTALLED = ("app_uninstalled", "tokens_revoked")


class SocketMode:
    """Keeps a socket open, and acknowledges each envelope after the app has handled it."""

    def __init__(self, api: SlackApi, app: AsyncApp, tasks: Tasks) -> None:
        self._api, self._app, self._tasks = api, app, tasks
        self._sockets: set[aiohttp.ClientWebSocketResponse] = set()

    async def run(self, on_connected: Callable[[], None]) -> None:
        """Run until the connection fails. When Slack asks for a new socket, the old one is read until it closes."""
        try:
            socket, hello = await self._open()
            if hello.get("num_connections", 1) > 1:
                log.warning("Another program is connected with this SLACK_APP_TOKEN, and takes some of the messages.")
            on_connected()
            while True:
                results = asyncio.Queue[PlatformError | None]()
                self._tasks.start(self._read(socket, results.put_nowait))
                if error := await results.get():
                    raise error
                socket, _ = await self._open()
        finally:
            for socket in list(self._sockets):
                await socket.close()

    async def _open(self) -> tuple[aiohttp.ClientWebSocketResponse, Json]:
        url, timeout = await self._api.socket_url(), aiohttp.ClientWSTimeout(ws_close=1)
        with translate_network_errors("Slack"):
            socket = await self._api.session.ws_connect(url, heartbeat=HEARTBEAT_SECONDS, timeout=timeout)
            self._sockets.add(socket)
            first = await socket.receive(HELLO_TIMEOUT_SECONDS)
        hello = first.json() if first.type is aiohttp.WSMsgType.TEXT else {}
        if hello.get("type") != "hello":
            raise NotSent("Slack closed the socket at once; check that Socket Mode is on")
        return socket, hello

    async def _read(
        self, socket: aiohttp.ClientWebSocketResponse, on_end: Callable[[PlatformError | None], None]
    ) -> None:
        """Dispatch a socket's envelopes. `on_end` gets None when Slack asks for a new socket, or else the error."""
        try:
            async for frame in socket:
                envelope = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
                if envelope.get("type") == "disconnect":
                    is_off = envelope.get("reason") == "link_disabled"
                    on_end(Rejected("Socket Mode was turned off in the app's settings") if is_off else None)
                elif envelope.get("payload", {}).get("event", {}).get("type") in _UNINSTALLED:
                    await socket.send_json({"envelope_id": envelope["envelope_id"]})
                    on_end(NotSent("a token was revoked, or the app was uninstalled"))
                elif "envelope_id" in envelope:
                    self._tasks.start(self._dispatch(socket, envelope))
            self._sockets.discard(socket)
        finally:
            on_end(NotSent("the connection to Slack was lost"))

    async def _dispatch(self, socket: aiohttp.ClientWebSocketResponse, envelope: Json) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=envelope["payload"]))
        if response.status != 200:
            return  # unacknowledged, an event is redelivered and a command is shown as failed
        payload = {"payload": json.loads(response.body)} if response.body else {}
        with contextlib.suppress(ConnectionError):
            await socket.send_json({"envelope_id": envelope["envelope_id"], **payload})
