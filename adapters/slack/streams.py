"""Slack's native streaming. While a stream is open, Slack shows the agent as working, with a stop button."""

import logging

from adapters.slack.api import SlackApi, SlackError
from adapters.slack.parsing import ReplyContext
from adapters.slack.stream_markdown import StreamContent, encode_key
from core.platforms.adapter import PlatformError, RateLimited, Rejected
from core.platforms.styled import StyledText
from core.platforms.types import Address

log = logging.getLogger(__name__)

MAX_STREAM_LENGTH = 11_500  # Slack accepts 12,000
_ALREADY_STOPPED = ("message_not_in_streaming_state", "stopped_by_user", "message_not_found")


class LiveStreams:
    """Tracks what each open stream holds, so that only new text is appended."""

    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._contents: dict[tuple[str, str], StreamContent | None] = {}  # by channel and ts; None if unknown

    async def start(self, to: Address, body: StyledText, key: str) -> str:
        content = _check_length(StreamContent().extend_to(body))
        context = ReplyContext.from_address(to)
        # A code block or a quote must start its own line, after the encoded key.
        separator = "\n" if content.markdown.startswith(("```", ">")) else ""
        started = await self._api.call(
            "chat.startStream",
            channel=to.chat,
            thread_ts=to.thread,
            markdown_text=encode_key(key) + separator + content.markdown,
            recipient_user_id=context.user or None,
            recipient_team_id=context.team or None,
        )
        self._contents[to.chat, started["ts"]] = content
        return str(started["ts"])

    async def grow(self, to: Address, ref: str, body: StyledText) -> None:
        """Append the new part of `body`. Raises `Rejected` if the stream's content is unknown or no longer matches."""
        # An append is not safe to repeat, so the content counts as unknown until the call has returned.
        before = self._contents.get((to.chat, ref))
        self._contents[to.chat, ref] = None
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
        """Stop the stream, which leaves an ordinary message."""
        try:
            await self._api.call("chat.stopStream", channel=to.chat, ts=ref)
        except SlackError as error:
            if error.code not in _ALREADY_STOPPED:
                raise
            await self.show_idle(to)
        self._contents.pop((to.chat, ref), None)

    async def show_idle(self, to: Address) -> None:
        """Clear the thread's "working" status. Unless the app itself stops a stream, Slack shows it for an hour."""
        try:
            await self._api.call("agents.sessions.setStatus", channel_id=to.chat, thread_ts=to.thread, status="active")
        except PlatformError as error:
            log.info("The thread's status was not cleared: %s", error)


def _check_length(content: StreamContent) -> StreamContent:
    if len(content.markdown) > MAX_STREAM_LENGTH:
        raise Rejected("the answer has outgrown its stream")
    return content
