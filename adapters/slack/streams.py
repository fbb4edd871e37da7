"""Slack's own streaming. While a stream is open, Slack shows an agent as working, with a stop button."""

import logging

from adapters.slack.api import SlackApi, SlackError
from adapters.slack.parsing import ReplyContext
from adapters.slack.stream_markdown import StreamContent, encode_key
from core.platforms.adapter import PlatformError, RateLimited, Rejected
from core.platforms.styled import StyledText
from core.platforms.types import Address

log = logging.getLogger(__name__)

MAX_STREAM_LENGTH = 11_500  # Slack takes 12,000
_ALREADY_STOPPED = ("message_not_in_streaming_state", "stopped_by_user", "message_not_found")


class LiveStreams:
    def __init__(self, web: SlackApi) -> None:
        self._api = web
        self._contents: dict[tuple[str, str], StreamContent | None] = {}  # by channel and ts; None if in doubt

    async def start(self, to: Address, body: StyledText, key: str) -> str:
        written, asker = _check_length(StreamContent().extend_to(body)), ReplyContext.from_address(to)
        opens_with_block = written.markdown.startswith(("```", ">"))
        started = await self._api.call(
            "chat.startStream",
            channel=to.chat,
            thread_ts=to.thread,
            markdown_text=encode_key(key) + "\n" * opens_with_block + written.markdown,
            recipient_user_id=asker.user or None,
            recipient_team_id=asker.team or None,
        )
        self._contents[to.chat, started["ts"]] = written
        return str(started["ts"])

    async def grow(self, to: Address, ref: str, body: StyledText) -> None:
        # An append is not safe to repeat, so the stream is in doubt until its outcome is known.
        before, self._contents[to.chat, ref] = self._contents.get((to.chat, ref)), None
        if before is None or not (body.text.startswith(before.text) or before.text.startswith(body.text)):
            raise Rejected("the stream no longer matches the answer")
        after = _check_length(before.extend_to(body)) if len(body.text) > len(before.text) else before
        if addition := after.markdown[len(before.markdown) :]:
            try:
                await self._api.call("chat.appendStream", channel=to.chat, ts=ref, markdown_text=addition)
            except RateLimited:
                self._contents[to.chat, ref] = before
                raise
        self._contents[to.chat, ref] = after

    def is_open(self, to: Address, ref: str) -> bool:
        return (to.chat, ref) in self._contents

    async def stop(self, to: Address, ref: str) -> None:
        """Make it an ordinary message."""
        try:
            await self._api.call("chat.stopStream", channel=to.chat, ts=ref)
        except SlackError as error:
            if error.code not in _ALREADY_STOPPED:
                raise
            await self.show_idle(to)
        self._contents.pop((to.chat, ref), None)

    async def show_idle(self, to: Address) -> None:
        """Unless the app itself stops a stream, Slack shows it as working for an hour."""
        try:
            await self._api.call("agents.sessions.setStatus", channel_id=to.chat, thread_ts=to.thread, status="active")
        except PlatformError as error:
            log.info("The thread's status was not cleared: %s", error)


def _check_length(written: StreamContent) -> StreamContent:
    if len(written.markdown) > MAX_STREAM_LENGTH:
        raise Rejected("the answer has outgrown its stream")
    return written
