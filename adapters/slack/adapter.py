"""Slack, through Bolt in Socket Mode."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

from adapters.slack import blocks, files
from adapters.slack.events import Asker, Reader
from adapters.slack.listener import Listener
from adapters.slack.settings import SlackSettings
from adapters.slack.stream_text import signature
from adapters.slack.streams import LiveStreams
from adapters.slack.web import Denied, Json, Web, unless
from core.chat.adapter import Call, Gone, Limits, Link, Page, Per, Rate, Reaction, Throttled
from core.chat.vocabulary import Address, Attachment, Quote, Said
from core.delivery.styled import Styled

LIMITS = Limits(
    characters=blocks.BODY_BYTES,
    rates=(
        Rate(3, 3, Per.CHAT, frozenset({Call.SEND, Call.UPLOAD}), steady=True),
        Rate(300, 60, Per.BOT, frozenset({Call.SEND})),
        Rate(50, 60, Per.BOT, frozenset({Call.EDIT, Call.STREAM_END})),  # ending a stream includes an edit
        Rate(50, 60, Per.BOT, frozenset({Call.DELETE})),
        Rate(100, 60, Per.BOT, frozenset({Call.UPLOAD})),
        Rate(20, 60, Per.BOT, frozenset({Call.STREAM_START})),
        Rate(100, 60, Per.BOT, frozenset({Call.STREAM_GROW})),
        Rate(20, 60, Per.BOT, frozenset({Call.STREAM_END})),
        Rate(600, 60, Per.BOT, frozenset({Call.TYPING})),
        Rate(50, 60, Per.BOT, frozenset({Call.REACT})),
    ),
    typing_seconds=100,
    command_mark="!",
    download_bytes=100 * 2**20,
    upload_bytes=2**30,
)

CLOCK_SKEW_SECONDS = 300
_RESPONSE = "response:"  # starts the ref of a message sent to a `response_url`, which returns no ts
_NOT_A_MEMBER = ("not_in_channel", "channel_not_found")
_UNEDITABLE = ("message_not_found", "cant_update_message", "edit_window_closed")
_EMOJI = {Reaction.SEEN: "eyes", Reaction.DONE: "white_check_mark", Reaction.FAILED: "x"}


class SlackAdapter:
    def __init__(self, settings: SlackSettings) -> None:
        self.limits = LIMITS
        self._web = Web(settings)
        self._streams = LiveStreams(self._web)
        self._reader: Reader | None = None

    async def listen(self, link: Link) -> None:
        me = await self._web.identify()
        self._reader = Reader(self._web, me)
        await Listener(self._web, me, self._reader, self._streams, link).run()

    def fits(self, body: Styled) -> bool:
        return blocks.fits(body)

    async def send(self, to: Address, page: Page, *, key: str) -> str:
        shown = blocks.message(page) | {"parse": "none", "unfurl_links": False, "unfurl_media": False}
        shown |= {"thread_ts": to.thread} if to.thread else {}
        try:
            sent = await self._web.call("chat.postMessage", channel=to.chat, metadata=_metadata(key), **shown)
        except Denied as error:
            # A `response_url` takes five messages and no edits, so it is not spent on previews.
            if error.code not in _NOT_A_MEMBER or page.unfinished or not (url := Asker.of(to).response_url):
                raise
            await self._web.post(url, json=shown | {"response_type": "in_channel", "replace_original": False})
            return _RESPONSE + key
        return str(sent["ts"])

    async def edit(self, to: Address, ref: str, page: Page) -> None:
        if ref.startswith(_RESPONSE):
            raise Gone("the bot is not in the channel")
        await self._change("chat.update", to, ref, parse="none", **blocks.message(page))

    async def delete(self, to: Address, ref: str) -> None:
        if ref.startswith("F"):
            with unless("file_not_found", "file_deleted"):
                await self._web.call("files.delete", file=ref)
        elif not ref.startswith(_RESPONSE):
            with contextlib.suppress(Gone):
                await self._change("chat.delete", to, ref)

    async def recall(self, to: Address, key: str, since: float) -> str | None:
        reader = await self._known_reader()
        async for message in self._history(to, oldest=f"{since - CLOCK_SKEW_SECONDS:.6f}", include_all_metadata=1):
            has_key = message.get("metadata") == _metadata(key) or signature(key) in message.get("text", "")
            if has_key and reader.is_ours(message):
                return str(message["ts"])
        return None

    def can_stream(self, to: Address) -> bool:
        return bool(to.thread) and (to.direct or bool(Asker.of(to).team))

    async def start_stream(self, to: Address, body: Styled, *, key: str) -> str | None:
        return await self._streams.start(to, body, key)

    async def grow_stream(self, to: Address, ref: str | None, body: Styled, *, key: str) -> None:
        assert ref is not None
        await self._streams.grow(to, ref, body)

    async def end_stream(self, to: Address, ref: str, page: Page) -> None:
        await self._streams.stop(to, ref)
        await self.edit(to, ref, page)

    async def typing(self, to: Address) -> None:
        if to.thread:  # Slack has no such sign elsewhere
            status = {"channel_id": to.chat, "thread_ts": to.thread, "status": "…"}
            await self._sign("assistant.threads.setStatus", **status)

    async def react(self, to: Address, reaction: Reaction) -> None:
        if not to.reply_to:  # a slash command leaves no message to mark
            return
        message = {"channel": to.chat, "timestamp": to.reply_to}
        with unless("already_reacted"):
            await self._sign("reactions.add", name=_EMOJI[reaction], **message)
        if reaction is not Reaction.SEEN:
            with unless("no_reaction"):
                await self._sign("reactions.remove", name=_EMOJI[Reaction.SEEN], **message)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        return await files.upload(self._web, to, file)

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        await files.download(self._web, attachment.ref, target, limit)

    async def said_before(self, said: Said, limit: int) -> Sequence[Quote]:
        """Only within a thread: a channel's other messages are other conversations."""
        if not said.to.thread or said.opens_thread or not self._web.quotas["conversations.replies"].has_room:
            return ()
        reader, unanswered = await self._known_reader(), deque[Json](maxlen=limit)
        async for message in self._history(said.to, latest=said.to.reply_to):
            if reader.is_ours(message):
                unanswered.clear()
            elif reader.is_spoken(message):
                unanswered.append(message)
        return await asyncio.gather(*map(reader.as_quote, unanswered))

    async def close(self) -> None:
        await self._web.close()

    async def _sign(self, method: str, **arguments: object) -> None:
        """A 429 concerns this method alone, so the core must not hold the chat's answers back for it."""
        with contextlib.suppress(Throttled):
            await self._web.call(method, **arguments)

    async def _change(self, method: str, to: Address, ref: str, **arguments: object) -> None:
        """A message that is still a stream, perhaps an earlier process's, is stopped first."""
        call = partial(self._web.call, method, channel=to.chat, ts=ref, **arguments)
        try:
            if not self._streams.is_open(to, ref):
                with unless("streaming_state_conflict"):
                    await call()
                    return
            await self._streams.stop(to, ref)
            await call()
        except Denied as error:
            raise (Gone(str(error)) if error.code in _UNEDITABLE else error) from None

    def _history(self, to: Address, **window: object) -> AsyncIterator[Json]:
        if to.thread:
            return self._web.pages("conversations.replies", "messages", channel=to.chat, ts=to.thread, **window)
        return self._web.pages("conversations.history", "messages", channel=to.chat, **window)

    async def _known_reader(self) -> Reader:
        self._reader = self._reader or Reader(self._web, await self._web.identify())
        return self._reader


def build(settings: SlackSettings) -> SlackAdapter:
    return SlackAdapter(settings)


def _metadata(key: str) -> Json:
    return {"event_type": "talaria_message", "event_payload": {"key": key}}
