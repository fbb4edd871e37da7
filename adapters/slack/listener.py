"""Handles Slack's events through Bolt. Each is stored in the order that it arrived, and only then acknowledged."""

import asyncio
import logging
import re
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from slack_bolt import BoltResponse
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.authorization.async_authorize import AsyncCallableAuthorize

from adapters.common.receiving import retry_receive
from adapters.slack import blocks
from adapters.slack.api import BotIdentity, Json, SlackApi, sdk_logger
from adapters.slack.catch_up import CatchUp
from adapters.slack.parsing import EventParser, ReplyContext
from adapters.slack.socket_mode import SocketMode
from adapters.slack.streams import LiveStreams
from core.platforms.adapter import AdapterHost, OutgoingMessage, PlatformError, Receipt
from core.platforms.incoming import IncomingEvent
from core.platforms.styled import StyledText
from core.storage.tasks import KeyedLocks, Tasks

log = logging.getLogger(__name__)

T = TypeVar("T")
_Coroutine = Coroutine[Any, Any, T]

CATCH_UP_TIMEOUT_SECONDS = 1.5  # Slack allows 3 seconds for an acknowledgement
_ANY = re.compile("")
_IGNORED = Receipt(admitted=False)


class SlackListener:
    """Passes one connection's events to the core, after any that were missed in the same chat."""

    def __init__(
        self, api: SlackApi, me: BotIdentity, parser: EventParser, streams: LiveStreams, host: AdapterHost
    ) -> None:
        self._api, self._me, self._parser, self._streams, self._host = api, me, parser, streams, host
        self._tasks = Tasks()
        self._catch_up = CatchUp(api, host, self._tasks, self._on_missed_message)
        self._chat_locks = KeyedLocks()

    async def run(self) -> None:
        try:
            await self._catch_up.load()
            self._parser.joined_chats.update(self._catch_up.chats)
            await SocketMode(self._api, self._build_app(), self._tasks).run(self._on_connected)
        finally:
            await self._tasks.cancel()

    def _on_connected(self) -> None:
        self._host.on_connected(self._me.name)
        self._tasks.start(self._catch_up.read_all_chats())

    def _build_app(self) -> AsyncApp:
        async def authorize() -> AuthorizeResult:
            me = self._me
            return AuthorizeResult(enterprise_id=None, team_id=me.teams[0], bot_user_id=me.user, bot_id=me.bot)

        # Without `authorize`, Bolt calls auth.test itself, and starts OAuth if SLACK_CLIENT_ID happens to be set.
        app = AsyncApp(
            name="talaria",
            client=self._api.client,
            logger=sdk_logger(),
            authorize=AsyncCallableAuthorize(logger=sdk_logger(), func=authorize),  # type: ignore[arg-type]
            process_before_response=True,  # otherwise Bolt acknowledges before the event is stored
            ignoring_self_events_enabled=False,  # the bot's own messages advance the read cursor
            attaching_conversation_kwargs_enabled=False,
        )
        app.event(_ANY)(self._on_event)  # an event with no listener would never be acknowledged
        app.command(_ANY)(self._on_command)
        app.action(_ANY)(self._on_press)
        return app

    async def _on_event(self, event: Json) -> None:
        if event["type"] == "agent_session_stopped":
            await self._accept_in_order(event["channel"], self._parser.parse_stop(event), self._accept_stop)
        elif event.get("subtype") == "message_changed":
            if "edited" in event["message"]:  # other changes are link previews and reply counts
                await self._on_message(event["channel"], event["message"])
        elif event["type"] in ("message", "app_mention"):
            with self._catch_up.processing(event):
                await self._on_message(event["channel"], event)

    async def _on_message(self, chat: str, message: Json) -> None:
        if self._parser.is_user_message(message):
            parse = self._parser.parse_edit if "edited" in message else self._parser.parse_message
            await self._accept_in_order(chat, retry_receive(partial(parse, chat, message)), self._accept)

    async def _on_command(self, body: Json) -> BoltResponse:
        receipt = await self._accept_in_order(body["channel_id"], self._parser.parse_command(body), self._accept)
        # With `in_channel`, Slack shows the command above its answer.
        return BoltResponse(status=200, body={"response_type": "in_channel"} if receipt.admitted else "")

    async def _on_press(self, body: Json) -> BoltResponse:
        await self._accept_in_order(body["container"]["channel_id"], self._parser.parse_press(body), self._accept)
        return BoltResponse(status=200)

    async def _on_missed_message(self, chat: str, message: Json, is_edit: bool) -> None:
        if not self._parser.is_user_message(message):
            return
        parse = self._parser.parse_edit if is_edit else self._parser.parse_message
        if event := await retry_receive(partial(parse, chat, message)):
            await self._accept(event)

    async def _accept_in_order(
        self,
        chat: str,
        parsing: _Coroutine[IncomingEvent | None],
        accept: Callable[[IncomingEvent], _Coroutine[Receipt]],
    ) -> Receipt:
        """Pass a chat's events to the core in order. They are parsed concurrently, because parsing may call Slack."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + CATCH_UP_TIMEOUT_SECONDS
        parse_task = self._tasks.start(parsing)
        async with self._chat_locks[chat]:
            await self._catch_up.wait_for_chat(chat, deadline - clock())
            event = await parse_task
            if event is None:
                return _IGNORED
            accept_task = self._tasks.start(accept(event))
        return await accept_task  # a press waits for its outcome, which must not hold up the next event

    async def _accept(self, event: IncomingEvent) -> Receipt:
        receipt = await retry_receive(partial(self._host.accept, event))
        if receipt.admitted and event.to.reply_to:
            await self._catch_up.record_activity(event.to)
        if receipt.notice:
            self._tasks.start(self._send_ephemeral(event, receipt.notice))
        return receipt

    async def _accept_stop(self, event: IncomingEvent) -> Receipt:
        receipt = await self._accept(event)
        self._tasks.start(self._streams.show_idle(event.to))
        return receipt

    async def _send_ephemeral(self, event: IncomingEvent, notice: str) -> None:
        """Show a notice only to the event's author."""
        to = event.to
        fields = blocks.render_message(OutgoingMessage(StyledText(notice)))
        if to.thread:
            fields["thread_ts"] = to.thread
        try:
            if url := ReplyContext.from_address(to).response_url:
                await self._api.post(url, json=fields | {"response_type": "ephemeral", "replace_original": False})
            else:
                await self._api.call("chat.postEphemeral", channel=to.chat, user=event.sender.id, **fields)
        except PlatformError as error:
            log.warning("A notice to %s was not shown: %s", event.sender.id, error)
