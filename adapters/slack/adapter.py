"""The Slack adapter: sends, edits and streams messages, and starts the listener."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from adapters.slack import blocks, files, history
from adapters.slack.api import Json, SlackApi, SlackError, ignore_errors
from adapters.slack.listener import SlackListener
from adapters.slack.parsing import EventParser, ReplyContext
from adapters.slack.settings import SlackSettings
from adapters.slack.stream_markdown import encode_key
from adapters.slack.streams import LiveStreams
from core.platforms.adapter import (
    AdapterHost,
    CallKind,
    Emoji,
    HistoryWindow,
    Limits,
    Membership,
    MessageGone,
    NoAccess,
    OutgoingMessage,
    RateLimit,
    RateLimited,
    RateScope,
    Reaction,
    RoomInfo,
)
from core.platforms.incoming import Attachment, Quote
from core.platforms.styled import StyledText
from core.platforms.types import Address

LIMITS = Limits(
    max_characters=blocks.MAX_BODY_BYTES,
    messages_start_threads=True,
    lists_threads_by_start=True,
    rate_limits=(
        RateLimit(3, 3, RateScope.CHAT, frozenset({CallKind.SEND, CallKind.UPLOAD}), token_bucket=True),
        RateLimit(300, 60, RateScope.BOT, frozenset({CallKind.SEND})),
        # Ending a stream includes an edit.
        RateLimit(50, 60, RateScope.BOT, frozenset({CallKind.EDIT, CallKind.STREAM_END})),
        RateLimit(50, 60, RateScope.BOT, frozenset({CallKind.DELETE})),
        RateLimit(100, 60, RateScope.BOT, frozenset({CallKind.UPLOAD})),
        RateLimit(20, 60, RateScope.BOT, frozenset({CallKind.STREAM_START})),
        RateLimit(100, 60, RateScope.BOT, frozenset({CallKind.STREAM_GROW})),
        RateLimit(20, 60, RateScope.BOT, frozenset({CallKind.STREAM_END})),
        RateLimit(600, 60, RateScope.BOT, frozenset({CallKind.TYPING})),
        RateLimit(50, 60, RateScope.BOT, frozenset({CallKind.REACT})),
    ),
    typing_seconds=100,
    mentions=True,
    command_prefix="!",
    max_download_bytes=100 * 2**20,
    max_upload_bytes=2**30,
)

CLOCK_SKEW_SECONDS = 300
_RESPONSE_URL_REF_PREFIX = "response:"  # starts the ref of a message sent to a `response_url`, which returns no ts
_NOT_A_MEMBER = ("not_in_channel", "channel_not_found")
_NOT_INVITED = "You cannot read this channel until someone invites you to it."
_UNEDITABLE = ("message_not_found", "cant_update_message", "edit_window_closed")
# Without these Slack would look for mentions in the text, and fetch a URL that a model chose.
_AS_WRITTEN = {"parse": "none", "unfurl_links": False, "unfurl_media": False}
_EMOJI = {Reaction.SEEN: "eyes", Reaction.DONE: "white_check_mark", Reaction.FAILED: "x"}
_EMOJI_NAMES: dict[Emoji, str] = {
    "👍": "+1",
    "👎": "-1",
    "👌": "ok_hand",
    "👀": "eyes",
    "🎉": "tada",
    "❤": "heart",
    "🙏": "pray",
    "😁": "grin",
    "🤔": "thinking_face",
}


class SlackAdapter:
    """Implements `Adapter` with Socket Mode and the Web API. It streams natively in threads."""

    def __init__(self, settings: SlackSettings) -> None:
        self.limits = replace(LIMITS, opens_threads=settings.reply_in_thread)
        self._api = SlackApi(settings, settings.data_folder)
        self._streams = LiveStreams(self._api)
        self._parser: EventParser | None = None

    async def listen(self, host: AdapterHost) -> None:
        me = await self._api.identify()
        self._parser = EventParser(self._api, me)
        await SlackListener(self._api, me, self._parser, self._streams, host).run()

    def fits(self, body: StyledText) -> bool:
        return blocks.fits(body)

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        fields = blocks.render_message(message) | _AS_WRITTEN
        if to.thread:
            fields["thread_ts"] = to.thread
        try:
            sent = await self._api.call("chat.postMessage", channel=to.chat, metadata=_metadata(key), **fields)
        except SlackError as error:
            # Where the bot is not a member, answer through the command's `response_url`.
            # That accepts five messages and no edits, so it is not used for previews.
            url = ReplyContext.from_address(to).response_url
            if error.code not in _NOT_A_MEMBER or message.unfinished or not url:
                raise
            await self._api.post(url, json=fields | {"response_type": "in_channel", "replace_original": False})
            return _RESPONSE_URL_REF_PREFIX + key
        return str(sent["ts"])

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        if ref.startswith(_RESPONSE_URL_REF_PREFIX):
            raise MessageGone("the bot is not in the channel")
        await self._modify_message("chat.update", to, ref, **_AS_WRITTEN, **blocks.render_message(message))

    async def delete(self, to: Address, ref: str) -> None:
        if ref.startswith("F"):  # an upload's ref is its file id
            with ignore_errors("file_not_found", "file_deleted"):
                await self._api.call("files.delete", file=ref)
        elif not ref.startswith(_RESPONSE_URL_REF_PREFIX):
            with contextlib.suppress(MessageGone):
                await self._modify_message("chat.delete", to, ref)

    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        parser = await self._get_parser()
        async for message in self._read_history(to, oldest=f"{since - CLOCK_SKEW_SECONDS:.6f}", include_all_metadata=1):
            has_key = message.get("metadata") == _metadata(key) or encode_key(key) in message.get("text", "")
            if has_key and parser.is_own_message(message):
                return str(message["ts"])
        return None

    def can_stream(self, to: Address) -> bool:
        return bool(to.thread) and (to.direct or bool(ReplyContext.from_address(to).team))

    async def start_stream(self, to: Address, body: StyledText, *, key: str) -> str | None:
        return await self._streams.start(to, body, key)

    async def update_stream(self, to: Address, ref: str | None, body: StyledText, *, key: str) -> None:
        assert ref is not None
        await self._streams.grow(to, ref, body)

    async def end_stream(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        await self._streams.stop(to, ref)
        await self.edit(to, ref, message)

    async def send_typing(self, to: Address) -> None:
        await self._set_status(to, "…")

    async def clear_typing(self, to: Address) -> None:
        await self._set_status(to, "")

    async def _set_status(self, to: Address, text: str) -> None:
        if to.thread:  # Slack has a typing status only in threads
            status = {"channel_id": to.chat, "thread_ts": to.thread, "status": text}
            await self._call_unless_rate_limited("assistant.threads.setStatus", **status)

    async def react(self, to: Address, reaction: Reaction) -> None:
        message = {"channel": to.chat, "timestamp": to.reply_to}
        with ignore_errors("already_reacted"):
            await self._call_unless_rate_limited("reactions.add", name=_EMOJI[reaction], **message)
        if reaction is not Reaction.SEEN:
            await self._remove_seen(to)

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        with ignore_errors("already_reacted"):
            await self._api.call("reactions.add", name=_EMOJI_NAMES[emoji], channel=to.chat, timestamp=to.reply_to)
        if _EMOJI_NAMES[emoji] != _EMOJI[Reaction.SEEN]:
            await self._remove_seen(to)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        return await files.upload(self._api, to, file)

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        await files.download(self._api, attachment.ref, target, limit)

    async def read_history(self, at: Address, window: HistoryWindow) -> Sequence[Quote]:
        return await history.read(self._api, await self._get_parser(), at, window)

    async def describe_room(self, room: Address) -> RoomInfo:
        if not self._api.limiters["conversations.info"].has_capacity:
            raise RateLimited(60)
        try:
            channel = (await self._api.call("conversations.info", channel=room.chat))["channel"]
        except NoAccess:  # a private channel that the bot is not in
            return RoomInfo(problem=_NOT_INVITED)
        return RoomInfo(channel.get("name", ""), "" if channel.get("is_member", True) else _NOT_INVITED)

    async def find_member(self, room: Address, user: str) -> Membership | None:
        if room.chat.startswith("D"):  # a private chat is not a room, whoever is in it
            return None
        async for member in self._api.paginate("conversations.members", "members", channel=room.chat):
            if str(member) == user:
                return Membership()
        return None

    async def close(self) -> None:
        await self._api.close()

    async def _remove_seen(self, to: Address) -> None:
        message = {"channel": to.chat, "timestamp": to.reply_to}
        with ignore_errors("no_reaction"):
            await self._call_unless_rate_limited("reactions.remove", name=_EMOJI[Reaction.SEEN], **message)

    async def _call_unless_rate_limited(self, method: str, **arguments: object) -> None:
        """Make an optional call, and ignore a 429.

        It limits only this method, so it must not delay the chat's answers.
        """
        with contextlib.suppress(RateLimited):
            await self._api.call(method, **arguments)

    async def _modify_message(self, method: str, to: Address, ref: str, **arguments: object) -> None:
        """Edit or delete a message. One that is still streaming, even from an earlier process, is stopped first."""
        call = partial(self._api.call, method, channel=to.chat, ts=ref, **arguments)
        try:
            if not self._streams.is_open(to, ref):
                with ignore_errors("streaming_state_conflict"):
                    await call()
                    return
            await self._streams.stop(to, ref)
            await call()
        except SlackError as error:
            if error.code in _UNEDITABLE:
                raise MessageGone(str(error)) from None
            raise

    def _read_history(self, to: Address, **window: object) -> AsyncIterator[Json]:
        if to.thread:
            return self._api.paginate("conversations.replies", "messages", channel=to.chat, ts=to.thread, **window)
        return self._api.paginate("conversations.history", "messages", channel=to.chat, **window)

    async def _get_parser(self) -> EventParser:
        self._parser = self._parser or EventParser(self._api, await self._api.identify())
        return self._parser


def _metadata(key: str) -> Json:
    return {"event_type": "talaria_message", "event_payload": {"key": key}}
