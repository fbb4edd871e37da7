"""discord.py's client, and its socket. Only this file and the transport use the SDK's internals."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, NoReturn

import discord
import yarl
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from discord.http import Route
from discord.state import ConnectionState

from adapters.discord.failures import BAD_TOKEN, NO_INTENT, translated
from adapters.discord.transport import Transport
from core.chat.adapter import Offline, PlatformError, Refused, Unsure

log = logging.getLogger(__name__)

RESUME_DELAYS = (0, 0.25, 1, 2, 4, 8, 16)
STEADY_SECONDS = 60  # a socket that lasted this long starts the delays afresh
IDENTIFY_GAP = 5
SCARCE_IDENTIFIES = 500  # of 1,000 a day. Discord resets the token of a bot that runs out
_FATAL = {4004: BAD_TOKEN, 4014: NO_INTENT, 4011: "The bot is in over 2,500 servers, which Talaria does not support."}


class _State(ConnectionState["Client"]):
    def parse_guild_create(self, data: Any) -> None:
        """The SDK's own event comes seconds later, behind that server's first messages."""
        super().parse_guild_create(data)
        if not data.get("unavailable"):
            self.dispatch("guild_known", self._get_guild(int(data["id"])))

    def parse_message_update(self, data: Any) -> None:
        """Edits start nothing, and nearly all of them are echoes of the bot's own streaming."""


class Client(discord.Client):
    """Hands each event to `on_event` at once and in order, where the SDK would start a task for each."""

    def __init__(self, transport: Transport) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # they concern voice channels
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True, message_content=True)
        super().__init__(intents=intents, max_messages=None, guild_ready_timeout=0.01)
        self.http = self._connection.http = transport
        self.on_event: Callable[..., None] | None = None
        self._identified_at = float("-inf")

    def _get_state(self, **options: Any) -> Any:
        return _State(dispatch=self.dispatch, handlers=self._handlers, hooks=self._hooks, http=self.http, **options)

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        if self.on_event:
            self.on_event(event, *args)

    async def call(self, route: Route, **request: Any) -> Any:
        with translated():
            return await self.http.request(route, **request)

    async def stay_connected(self, troubled: Callable[[str], None]) -> NoReturn:
        """Hold one session, resuming it over as many sockets as it takes. Fails when it cannot be resumed."""
        await self._async_setup_hook()
        how: dict[str, Any] = {"initial": True, "gateway": await self._await_turn_to_identify(troubled)}
        delays = iter(RESUME_DELAYS)
        while True:
            opened = time.monotonic()
            try:
                with translated():
                    await self._read_socket(how)
            except ReconnectWebSocket as request:
                if not request.resume:
                    raise Offline("Discord ended the session") from None
                cause = "Discord closed the connection"
            except discord.ConnectionClosed as error:
                raise _closed(error.code) from None
            except (Offline, Unsure) as error:
                cause = str(error)
            if time.monotonic() - opened > STEADY_SECONDS:
                delays = iter(RESUME_DELAYS)
            if not how.get("session") or (delay := next(delays, None)) is None:
                raise Offline(cause)
            troubled(cause)
            await asyncio.sleep(delay)

    async def _await_turn_to_identify(self, troubled: Callable[[str], None]) -> yarl.URL:
        """Discord keeps the count, so this also slows a process that crashes at every start."""
        await asyncio.sleep(self._identified_at + IDENTIFY_GAP - time.monotonic())
        gateway = await self.call(Route("GET", "/gateway/bot"))
        left, seconds = (gateway["session_start_limit"][name] for name in ("remaining", "reset_after"))
        if left < SCARCE_IDENTIFIES:
            wait = seconds / 1000 / max(1, left - 10)
            troubled(f"Discord allows only {left} more connections today, so the next waits {wait:.0f} s")
            await asyncio.sleep(wait)
        self._identified_at = time.monotonic()
        return yarl.URL(gateway["url"])

    async def _read_socket(self, how: dict[str, Any]) -> NoReturn:
        """Leaves in `how` what a resume needs."""
        socket = self.ws = await DiscordWebSocket.from_client(self, **how)
        try:
            while True:
                try:
                    await socket.poll_event()
                except (LookupError, TypeError, ValueError, AttributeError):
                    log.exception("discord.py could not read an event, which is skipped")
        finally:
            how.update(resume=True, session=socket.session_id, sequence=socket.sequence, gateway=socket.gateway)
            task = asyncio.current_task()
            await socket.close(1000 if task and task.cancelling() else 4000)  # 1000 shows the bot as offline at once


def _closed(code: int) -> PlatformError:
    return Refused(_FATAL[code]) if code in _FATAL else Offline(f"Discord closed the connection with code {code}")
