"""Sends one HTTP request to a model and reads the streamed response into an `AnswerBuilder`."""

import asyncio
import json
import logging
import time
from typing import Any

import aiohttp
import pydantic_core

from core.base.http import ConnectionPool
from core.models.answer_builder import AnswerBuilder
from core.models.errors import RetryableError
from core.models.provider_errors import ProviderError
from core.models.providers import Endpoint
from core.models.sse import SseParser
from core.models.tokens import BYTES_PER_TOKEN
from core.models.wire import WireFormat

log = logging.getLogger(__name__)

MAX_STREAM_BYTES = 100_000_000  # over twice the longest answer that any model can write, including framing
MAX_BODY_BYTES = 1_000_000  # for a response that is not a stream
FULL_CHUNK_BYTES = 16 * 1024  # the most that is read at once; after that much, more is probably buffered
PAUSE_SECONDS = 0.005  # after such a chunk, because reading buffered data would never let other tasks run
MAX_THINKING_SECONDS = 3600  # after this, keep-alives no longer count as a sign of hidden thinking
LINGER_SECONDS = 0.05  # time to read a finished stream to its end, so that its connection can be reused
# No read timeout: keep-alive comments would reset it, so `HttpStream` has its own stall timer.
_TIMEOUT = aiohttp.ClientTimeout(connect=10)


class HttpStream:
    """One request and its response."""

    def __init__(self, endpoint: Endpoint, wire: WireFormat, builder: AnswerBuilder, token_limit: int | None) -> None:
        """`token_limit` is an output limit to enforce here, for a server that does not accept one."""
        self._endpoint, self._wire, self._builder, self._token_limit = endpoint, wire, builder, token_limit
        self._read_event = wire.reader(builder)
        self._stall_timer = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()
        self._started_at = time.monotonic()
        builder.is_thinking = False

    async def run(self, pool: ConnectionPool, content: bytes, headers: dict[str, str]) -> None:
        """Send the request and read the response.

        Raises `ProviderError` or `RetryableError`. A stream that just stops raises nothing and leaves the answer
        incomplete.
        """
        endpoint, response = self._endpoint, None
        label = endpoint.label
        headers = {"content-type": "application/json", **self._wire.headers(endpoint), **headers}
        try:
            async with self._stall_timer:
                self._reset_stall_timer(endpoint.stall_seconds)
                response = await pool.request("POST", self._wire.url(endpoint), headers, data=content, timeout=_TIMEOUT)
                async with response:
                    await self._read(response)
        except aiohttp.ClientError as error:  # first, because a timeout while connecting is also a `TimeoutError`
            if not self._builder.complete:
                cause = str(error) or type(error).__name__
                failure = RetryableError("The connection to {model} failed: {cause}", model=label, cause=cause)
                if response is None and isinstance(error, aiohttp.ServerDisconnectedError):
                    failure.retry_after = 0  # a server may close an idle connection just as it is reused
                raise failure from error
        except TimeoutError:
            if not self._builder.complete:
                seconds = f"{endpoint.stall_seconds:g}"
                raise RetryableError("{model} sent nothing for {seconds} s.", model=label, seconds=seconds) from None

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        builder, events, size = self._builder, SseParser(), 0
        body, is_stream = bytearray(), False
        builder.accepted = is_success = response.status < 300
        while chunk := await response.content.read(FULL_CHUNK_BYTES):
            size += len(chunk)
            if is_success and sum(map(self._handle_event, events.feed(chunk))):  # `any` would skip events
                is_stream = True
                if (
                    self._token_limit
                    and builder.text_bytes > self._token_limit * BYTES_PER_TOKEN
                    and not builder.complete
                ):
                    builder.complete = builder.cut_short = True
                    return
                self._reset_stall_timer(LINGER_SECONDS if builder.stream_ended else self._endpoint.stall_seconds)
            elif not is_stream:
                body += chunk
            if size > (MAX_STREAM_BYTES if is_stream else MAX_BODY_BYTES):
                break
            if len(chunk) >= FULL_CHUNK_BYTES:
                await asyncio.sleep(PAUSE_SECONDS)
        first_byte = b"" if is_stream else body.lstrip()[:1]
        if not is_success or first_byte == b"<":  # an error, or a web page
            builder.accepted = False
            raise ProviderError.from_response(response.status, bytes(body), response.headers)
        if builder.stream_ended:
            return
        if first_byte == b"{":  # the server sent one JSON object instead of a stream
            self._handle_event(bytes(body))
        else:
            for data in events.close():
                self._handle_event(data)

    def _reset_stall_timer(self, seconds: float) -> None:
        """Move the deadline, unless it is within 1% already. Rescheduling costs more than reading a token."""
        deadline = self._loop.time() + seconds
        if abs(deadline - (self._stall_timer.when() or 0)) > seconds / 100:
            self._stall_timer.reschedule(deadline)

    def _handle_event(self, data: bytes) -> bool:
        """Parse one event into the answer. Returns False for a keep-alive, unless the model is thinking."""
        try:
            event = {"type": "done"} if data == b"[DONE]" else _parse_json(data)
            kind = event.get("type")
            if event.get("error") or kind in ("error", "response.failed"):
                self._builder.accepted = bool(self._builder.output_bytes)
                raise ProviderError.from_body(200, event, {})
            self._read_event(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            log.warning("Cannot parse this event from %s: %.300r", self._endpoint.label, data)
            raise RetryableError("{model} sent a stream that cannot be read.", model=self._endpoint.label) from error
        if kind not in ("ping", "keepalive"):
            return True
        if is_thinking := self._builder.is_thinking and time.monotonic() < self._started_at + MAX_THINKING_SECONDS:
            self._builder.report_hidden_thinking()
        return is_thinking


def _parse_json(data: bytes) -> Any:
    try:
        return pydantic_core.from_json(data, cache_strings=False)  # several times faster than `json`
    except ValueError:  # it refuses invalid UTF-8, and half of an emoji that is split across two events
        return json.loads(data.decode(errors="replace"))
