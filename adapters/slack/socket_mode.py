"""Carries envelopes between Slack's socket and a Bolt app.

The SDK's own client reconnects for ever and tells nobody, so a deaf bot would look healthy and miss its catch-up.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable

import aiohttp
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from adapters.slack.api import Json, SlackApi, translate_network_errors
from core.platforms.adapter import NotSent, PlatformError, Rejected
from core.storage.tasks import Tasks

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 30
HELLO_TIMEOUT_SECONDS = 15
_UNINSTALLED = ("app_uninstalled", "tokens_revoked")


class SocketMode:
    def __init__(self, web: SlackApi, app: AsyncApp, tasks: Tasks) -> None:
        self._api, self._app, self._tasks = web, app, tasks
        self._sockets: set[aiohttp.ClientWebSocketResponse] = set()

    async def run(self, connected: Callable[[], None]) -> None:
        """Until the connection fails. When Slack asks for a new socket, the old one is read until it closes."""
        try:
            socket, hello = await self._open()
            if hello.get("num_connections", 1) > 1:
                log.warning("Another program is connected with this SLACK_APP_TOKEN, and takes some of the messages.")
            connected()
            while True:
                ending = asyncio.Queue[PlatformError | None]()
                self._tasks.start(self._read(socket, ending.put_nowait))
                if failure := await ending.get():
                    raise failure
                socket, _ = await self._open()
        finally:
            for socket in list(self._sockets):
                await socket.close()

    async def _open(self) -> tuple[aiohttp.ClientWebSocketResponse, Json]:
        url, timeout = await self._api.socket_url(), aiohttp.ClientWSTimeout(ws_close=1)
        with translate_network_errors():
            socket = await self._api.session.ws_connect(url, heartbeat=HEARTBEAT_SECONDS, timeout=timeout)
            self._sockets.add(socket)
            first = await socket.receive(HELLO_TIMEOUT_SECONDS)
        if first.type is not aiohttp.WSMsgType.TEXT or (hello := first.json()).get("type") != "hello":
            raise NotSent("Slack closed the socket at once; check that Socket Mode is on")
        return socket, hello

    async def _read(self, socket: aiohttp.ClientWebSocketResponse, end: Callable[[PlatformError | None], None]) -> None:
        try:
            async for frame in socket:
                envelope = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
                if envelope.get("type") == "disconnect":
                    is_off = envelope.get("reason") == "link_disabled"
                    end(Rejected("Socket Mode was turned off in the app's settings") if is_off else None)
                elif envelope.get("payload", {}).get("event", {}).get("type") in _UNINSTALLED:
                    await socket.send_json({"envelope_id": envelope["envelope_id"]})
                    end(NotSent("a token was revoked, or the app was uninstalled"))
                elif "envelope_id" in envelope:
                    self._tasks.start(self._dispatch(socket, envelope))
            self._sockets.discard(socket)
        finally:
            end(NotSent("the connection to Slack was lost"))

    async def _dispatch(self, socket: aiohttp.ClientWebSocketResponse, envelope: Json) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=envelope["payload"]))
        if response.status != 200:
            return  # Slack sends an event again, and tells whoever ran a command that it failed
        payload = {"payload": json.loads(response.body)} if response.body else {}
        with contextlib.suppress(ConnectionError):
            await socket.send_json({"envelope_id": envelope["envelope_id"], **payload})
