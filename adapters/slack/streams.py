"""Slack's own streaming, and the agent status that shows its stop button."""

import contextlib
import logging
from collections.abc import AsyncIterator

from adapters.slack.events import Asker
from adapters.slack.stream_text import Written, signature
from adapters.slack.web import Denied, Web, unless
from core.chat.adapter import PlatformError, Refused, Throttled
from core.chat.vocabulary import Address
from core.delivery.styled import Styled

log = logging.getLogger(__name__)

MOST_CHARACTERS = 11_500  # Slack takes 12,000
_NO_SUCH_PLACE = ("channel_not_found", "not_in_channel", "thread_not_found", "invalid_thread_ts")


class LiveStreams:
    def __init__(self, web: Web) -> None:
        self._web = web
        self._written: dict[tuple[str, str], Written | None] = {}  # by channel and ts; None if in doubt
        self._is_agent = True  # until Slack says otherwise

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
        await self.set_status(to, "processing")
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

    @contextlib.asynccontextmanager
    async def stopped(self, to: Address, ref: str) -> AsyncIterator[None]:
        """Inside, it is an ordinary message. The stop button goes afterwards, so that the answer does not wait."""
        with unless("message_not_in_streaming_state", "stopped_by_user", "message_not_found"):
            await self._web.call("chat.stopStream", channel=to.chat, ts=ref)
        self._written.pop((to.chat, ref), None)
        try:
            yield
        finally:
            await self.set_status(to, "active")

    async def set_status(self, to: Address, status: str) -> None:
        if not self._is_agent:
            return
        try:
            await self._web.call("agents.sessions.setStatus", channel_id=to.chat, thread_ts=to.thread, status=status)
        except PlatformError as error:
            log.info("Slack shows no stop button: %s", error)
            self._is_agent = not isinstance(error, Denied) or error.code in _NO_SUCH_PLACE


def _within_limit(written: Written) -> Written:
    if len(written.markdown) > MOST_CHARACTERS:
        raise Refused("the answer has outgrown its stream")
    return written
