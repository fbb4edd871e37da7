"""Slack's own streaming. While a stream is open, Slack shows an agent as working, with a stop button."""

import logging

from adapters.slack.events import Asker
from adapters.slack.stream_text import Written, signature
from adapters.slack.web import Denied, Web
from core.chat.adapter import PlatformError, Refused, Throttled
from core.chat.vocabulary import Address
from core.delivery.styled import Styled

log = logging.getLogger(__name__)

MOST_CHARACTERS = 11_500  # Slack takes 12,000
_ALREADY_OVER = ("message_not_in_streaming_state", "stopped_by_user", "message_not_found")


class LiveStreams:
    def __init__(self, web: Web) -> None:
        self._web = web
        self._written: dict[tuple[str, str], Written | None] = {}  # by channel and ts; None if in doubt

    async def start(self, to: Address, body: Styled, key: str) -> str:
        written, asker = _within_limit(Written().grown(body)), Asker.of(to)
        opens_with_block = written.markdown.startswith(("```", ">"))
        started = await self._web.call(
            "chat.startStream",
            channel=to.chat,
            thread_ts=to.thread,
            markdown_text=signature(key) + "\n" * opens_with_block + written.markdown,
            recipient_user_id=asker.user or None,
            recipient_team_id=asker.team or None,
        )
        self._written[to.chat, started["ts"]] = written
        return str(started["ts"])

    async def grow(self, to: Address, ref: str, body: Styled) -> None:
        # An append is not safe to repeat, so the stream is in doubt until its outcome is known.
        before, self._written[to.chat, ref] = self._written.get((to.chat, ref)), None
        if before is None or not (body.text.startswith(before.text) or before.text.startswith(body.text)):
            raise Refused("the stream no longer matches the answer")
        after = _within_limit(before.grown(body)) if len(body.text) > len(before.text) else before
        if addition := after.markdown[len(before.markdown) :]:
            try:
                await self._web.call("chat.appendStream", channel=to.chat, ts=ref, markdown_text=addition)
            except Throttled:
                self._written[to.chat, ref] = before
                raise
        self._written[to.chat, ref] = after

    def is_open(self, to: Address, ref: str) -> bool:
        return (to.chat, ref) in self._written

    async def stop(self, to: Address, ref: str) -> None:
        """Make it an ordinary message."""
        try:
            await self._web.call("chat.stopStream", channel=to.chat, ts=ref)
        except Denied as error:
            if error.code not in _ALREADY_OVER:
                raise
            await self.show_idle(to)
        self._written.pop((to.chat, ref), None)

    async def show_idle(self, to: Address) -> None:
        """Unless the app itself stops a stream, Slack shows it as working for an hour."""
        try:
            await self._web.call("agents.sessions.setStatus", channel_id=to.chat, thread_ts=to.thread, status="active")
        except PlatformError as error:
            log.info("The thread's status was not cleared: %s", error)


def _within_limit(written: Written) -> Written:
    if len(written.markdown) > MOST_CHARACTERS:
        raise Refused("the answer has outgrown its stream")
    return written
