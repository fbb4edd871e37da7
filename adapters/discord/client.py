"""Runs discord.py's client and its gateway socket. Only this file and the transport use the SDK's internals."""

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

from adapters.discord.errors import BAD_TOKEN, NO_INTENT, translate_errors
from adapters.discord.transport import DiscordTransport
from core.platforms.adapter import MaybeSent, NotSent, PlatformError, Rejected

log = logging.getLogger(__name__)

RESUME_DELAYS = (0, 0.25, 1, 2, 4, 8, 16)
STABLE_SOCKET_SECONDS = 60  # a socket that lasted this long resets the backoff
IDENTIFY_INTERVAL_SECONDS = 5
LOW_IDENTIFY_BUDGET = 500  # of the 1,000 new sessions a day; Discord resets the token of a bot that runs out
_FATAL_CLOSE_CODES = {
    4004: BAD_TOKEN,
    4014: NO_INTENT,
    4011: "The bot is in over 2,500 servers, which Talaria does not support.",
}


class _State(ConnectionState["DiscordClient"]):
    def parse_guild_create(self, data: Any) -> None:
        """Announce a server at once. The SDK's own event comes seconds later, after that server's first messages."""
        super().parse_guild_create(data)
        if not data.get("unavailable"):
            self.dispatch("guild_known", self._get_guild(int(data["id"])))

    def parse_message_update(self, data: Any) -> None:
        """Announce a person's edit. Most updates are link previews, or echoes of the bot's own streaming."""
        if data.get("edited_timestamp") and not data["author"].get("bot"):
            channel, _ = self._get_guild_channel(data)
            self.dispatch("message_edited", discord.Message(state=self, channel=channel, data=data))  # type: ignore[arg-type]


class DiscordClient(discord.Client):
    """Passes each event to `on_event` immediately and in order. The stock client starts a task for each."""

    def __init__(self, transport: DiscordTransport) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # these warn of missing voice libraries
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
        """Make one REST request. Raises only `PlatformError`s."""
        with translate_errors():
            return await self.http.request(route, **request)

    async def run_session(self, on_error: Callable[[str], None]) -> NoReturn:
        """Keep one gateway session, and resume it whenever its socket closes. Raises when it cannot be resumed."""
        await self._async_setup_hook()
        options: dict[str, Any] = {"initial": True, "gateway": await self._wait_to_identify(on_error)}
        delays = iter(RESUME_DELAYS)
        while True:
            opened_at = time.monotonic()
            try:
                with translate_errors():
                    await self._read_socket(options)
            except ReconnectWebSocket as request:
                if not request.resume:
                    raise NotSent("Discord ended the session") from None
                cause = "Discord closed the connection"
            except discord.ConnectionClosed as error:
                raise _close_error(error.code) from None
            except (NotSent, MaybeSent) as error:
                cause = str(error)
            if time.monotonic() - opened_at > STABLE_SOCKET_SECONDS:
                delays = iter(RESUME_DELAYS)
            delay = next(delays, None)
            if not options.get("session") or delay is None:
                raise NotSent(cause)
            on_error(cause)
            await asyncio.sleep(delay)

    async def _wait_to_identify(self, on_error: Callable[[str], None]) -> yarl.URL:
        """Wait until a new session may start, and return the gateway's URL.

        Discord counts the sessions, so this also slows a process that crashes at every start.
        """
        await asyncio.sleep(self._identified_at + IDENTIFY_INTERVAL_SECONDS - time.monotonic())
        gateway = await self.call(Route("GET", "/gateway/bot"))
        remaining = gateway["session_start_limit"]["remaining"]
        seconds_to_reset = gateway["session_start_limit"]["reset_after"] / 1000
        if remaining < LOW_IDENTIFY_BUDGET:
            wait = seconds_to_reset / max(1, remaining - 10)  # spread the rest over the day, and keep ten in reserve
            on_error(f"Discord allows only {remaining} more connections today, so the next waits {wait:.0f} s")
            await asyncio.sleep(wait)
        self._identified_at = time.monotonic()
        return yarl.URL(gateway["url"])

    async def _read_socket(self, options: dict[str, Any]) -> NoReturn:
        """Read events until the socket closes, and then update `options` with what is needed to resume."""
        socket = self.ws = await DiscordWebSocket.from_client(self, **options)
        try:
            while True:
                try:
                    await socket.poll_event()
                except (LookupError, TypeError, ValueError, AttributeError):
                    log.exception("discord.py could not read an event, which is skipped")
        finally:
            options.update(resume=True, session=socket.session_id, sequence=socket.sequence, gateway=socket.gateway)
            task = asyncio.current_task()
            # 1000 ends the session, which shows the bot as offline at once. 4000 leaves it open to be resumed.
            await socket.close(1000 if task and task.cancelling() else 4000)


def _close_error(code: int) -> PlatformError:
    if code in _FATAL_CLOSE_CODES:
        return Rejected(_FATAL_CLOSE_CODES[code])
    return NotSent(f"Discord closed the connection with code {code}")
