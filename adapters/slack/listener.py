"""Bolt's listeners: each event is stored, in the order it came, and only then acknowledged."""

import asyncio
import logging
import re
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from slack_bolt import BoltResponse
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.authorization.async_authorize import AsyncCallableAuthorize

from adapters.slack import blocks
from adapters.slack.catch_up import CatchUp
from adapters.slack.events import Asker, Reader
from adapters.slack.socket_mode import SocketMode
from adapters.slack.streams import LiveStreams
from adapters.slack.web import Identity, Json, Web, sdk_log
from core.chat.adapter import Link, Page, PlatformError, Receipt
from core.chat.vocabulary import Incoming
from core.delivery.styled import Styled
from core.tasks import Locks, Tasks

log = logging.getLogger(__name__)

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

CATCH_UP_SECONDS = 1.5  # of the 3 that Slack allows
_ANY = re.compile("")
_IGNORED = Receipt(admitted=False)


class Listener:
    def __init__(self, web: Web, me: Identity, reader: Reader, streams: LiveStreams, link: Link) -> None:
        self._web, self._me, self._reader, self._streams, self._link = web, me, reader, streams, link
        self._tasks = Tasks()
        self._catch_up = CatchUp(web, link, self._tasks, self._missed)
        self._lines = Locks()  # by chat

    async def run(self) -> None:
        try:
            await self._catch_up.load()
            self._reader.own_chats.update(self._catch_up.chats)
            await SocketMode(self._web, self._app(), self._tasks).run(self._connected)
        finally:
            await self._tasks.cancel()

    def _connected(self) -> None:
        self._link.connected(self._me.name)
        self._tasks.start(self._catch_up.sweep())

    def _app(self) -> AsyncApp:
        async def authorize() -> AuthorizeResult:
            me = self._me
            return AuthorizeResult(enterprise_id=None, team_id=me.teams[0], bot_user_id=me.user, bot_id=me.bot)

        # Left to itself, Bolt asks Slack who we are, and starts OAuth if SLACK_CLIENT_ID happens to be set.
        app = AsyncApp(
            name="talaria",
            client=self._web.client,
            logger=sdk_log(),
            authorize=AsyncCallableAuthorize(logger=sdk_log(), func=authorize),  # type: ignore[arg-type]
            process_before_response=True,  # else Bolt acknowledges first
            ignoring_self_events_enabled=False,  # they move the bookmark
            attaching_conversation_kwargs_enabled=False,
        )
        app.event(_ANY)(self._on_event)  # one with no listener would never be acknowledged
        app.command(_ANY)(self._on_command)
        app.action(_ANY)(self._on_press)
        return app

    async def _on_event(self, event: Json) -> None:
        if event["type"] == "agent_session_stopped":
            await self._in_turn(event["channel"], self._reader.stop(event), self._accept_stop)
        elif event["type"] in ("message", "app_mention") and event.get("subtype") != "message_changed":
            with self._catch_up.passing(event):
                if self._reader.is_spoken(event):
                    await self._in_turn(event["channel"], self._reader.message(event["channel"], event), self._accept)

    async def _on_command(self, body: Json) -> BoltResponse:
        receipt = await self._in_turn(body["channel_id"], self._reader.command(body), self._accept)
        # Slack then shows the command above its answer.
        return BoltResponse(status=200, body={"response_type": "in_channel"} if receipt.admitted else "")

    async def _on_press(self, body: Json) -> BoltResponse:
        await self._in_turn(body["container"]["channel_id"], self._reader.press(body), self._accept)
        return BoltResponse(status=200)

    async def _missed(self, chat: str, message: Json) -> None:
        if self._reader.is_spoken(message) and (said := await self._reader.message(chat, message)):
            await self._accept(said)

    async def _in_turn(
        self, chat: str, reading: Work[Incoming | None], accept: Callable[[Incoming], Work[Receipt]]
    ) -> Receipt:
        """Events are read side by side, since reading may ask Slack for a name, and handed over in order."""
        clock = asyncio.get_running_loop().time
        deadline, read = clock() + CATCH_UP_SECONDS, self._tasks.start(reading)
        async with self._lines[chat]:
            await self._catch_up.first(chat, deadline - clock())
            if not (event := await read):
                return _IGNORED
            accepting = self._tasks.start(accept(event))
        return await accepting  # a press waits for its outcome, which must not hold up the next event

    async def _accept(self, event: Incoming) -> Receipt:
        receipt = await self._link.accept(event)
        if receipt.admitted and event.to.reply_to:
            await self._catch_up.watch(event.to)
        if receipt.notice:
            self._tasks.start(self._whisper(event, receipt.notice))
        return receipt

    async def _accept_stop(self, event: Incoming) -> Receipt:
        receipt = await self._accept(event)
        self._tasks.start(self._streams.show_idle(event.to))
        return receipt

    async def _whisper(self, event: Incoming, notice: str) -> None:
        to = event.to
        shown = blocks.message(Page(Styled(notice))) | ({"thread_ts": to.thread} if to.thread else {})
        try:
            if url := Asker.of(to).response_url:
                await self._web.post(url, json=shown | {"response_type": "ephemeral", "replace_original": False})
            else:
                await self._web.call("chat.postEphemeral", channel=to.chat, user=event.sender.id, **shown)
        except PlatformError as error:
            log.warning("A notice to %s was not shown: %s", event.sender.id, error)
