"""One request over HTTP, and the reading of its stream into a draft."""

import asyncio
import json
import logging

import aiohttp
import httpx

from core.models.answer_builder import AnswerBuilder
from core.models.model import RetryableError
from core.models.provider_errors import ProviderError
from core.models.providers import Endpoint
from core.models.sse import SseParser
from core.models.tokens import BYTES_PER_TOKEN
from core.models.wire import WireFormat

log = logging.getLogger(__name__)

MAX_STREAM_BYTES = 100_000_000  # bytes; over twice the longest answer that any model can write, framing included
MAX_BODY_BYTES = 1_000_000  # of a response that is not a stream
FULL_CHUNK_BYTES = 16 * 1024  # the most that the transport returns at once, so more is probably buffered
LINGER_SECONDS = 0.05  # reading on to the end of a finished stream lets its connection be used again
_TIMEOUT = httpx.Timeout(None, connect=10)  # comments would reset a read timeout, so the stall timer is our own


class HttpStream:
    def __init__(self, endpoint: Endpoint, wire: WireFormat, draft: AnswerBuilder, room: int | None) -> None:
        """`room` is the cap in tokens, if the server cannot be told of it."""
        self._endpoint, self._wire, self._builder, self._token_limit = endpoint, wire, draft, room
        self._read_event = wire.reader(draft)
        self._stall_timer = asyncio.timeout(None)

    async def run(self, http: httpx.AsyncClient, content: bytes, headers: dict[str, str]) -> None:
        """Fails with a `Complaint` or a `Transient`. A stream that simply stops leaves the draft unfinished."""
        endpoint, response = self._endpoint, None
        url, label = self._wire.url(endpoint), endpoint.label
        headers = {"content-type": "application/json", **self._wire.headers(endpoint), **headers}
        try:
            async with self._stall_timer:
                self._reset_stall_timer(endpoint.stall_seconds)
                async with http.stream("POST", url, content=content, headers=headers, timeout=_TIMEOUT) as response:
                    self._builder.accepted = response.is_success
                    await self._read(response)
        except TimeoutError:
            if not self._builder.complete:
                seconds = f"{endpoint.stall_seconds:g}"
                raise RetryableError("{model} sent nothing for {seconds} s.", model=label, seconds=seconds) from None
        except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError) as error:
            if not self._builder.complete:
                cause = str(error) or type(error).__name__
                failure = RetryableError("The connection to {model} failed: {cause}", model=label, cause=cause)
                if response is None and isinstance(error.__cause__, aiohttp.ServerDisconnectedError):
                    failure.retry_after = 0  # a server may close a kept connection just as it is used again
                raise failure from error
        finally:
            if response is not None:  # it and its stream hold each other, and would keep the prompt until a collection
                response.stream = httpx.ByteStream(b"")

    async def _read(self, response: httpx.Response) -> None:
        draft, events, size = self._builder, SseParser(), 0
        body, is_stream = bytearray(), False
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if response.is_success and sum(map(self._handle_event, events.feed(chunk))):
                is_stream = True
                if self._token_limit and draft.text_bytes > self._token_limit * BYTES_PER_TOKEN and not draft.complete:
                    draft.complete = draft.cut_short = True
                    return
                self._reset_stall_timer(LINGER_SECONDS if draft.stream_ended else self._endpoint.stall_seconds)
            elif not is_stream:
                body += chunk
            if size > (MAX_STREAM_BYTES if is_stream else MAX_BODY_BYTES):
                break
            if len(chunk) >= FULL_CHUNK_BYTES:
                await asyncio.sleep(0)  # reading buffered data never suspends, so let other tasks run
        opening = b"" if is_stream else body.lstrip()[:1]
        if not response.is_success or opening == b"<":
            draft.accepted = False
            raise ProviderError.from_response(response.status_code, bytes(body), response.headers)
        if not draft.stream_ended:
            for data in [bytes(body)] if opening == b"{" else events.close():
                self._handle_event(data)

    def _reset_stall_timer(self, seconds: float) -> None:
        """Moving a timer costs more than reading a token, so it is left alone while it is nearly right."""
        deadline = asyncio.get_running_loop().time() + seconds
        if abs(deadline - (self._stall_timer.when() or 0)) > seconds / 100:
            self._stall_timer.reschedule(deadline)

    def _handle_event(self, data: bytes) -> bool:
        """Whether the event shows progress."""
        try:
            event = {"type": "done"} if data == b"[DONE]" else json.loads(data.decode(errors="replace"))
            if event.get("error") or event.get("type") in ("error", "response.failed"):
                self._builder.accepted = bool(self._builder.output_bytes)
                raise ProviderError.from_body(200, event, {})
            self._read_event(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            log.warning("Cannot read this from %s: %.300r", self._endpoint.label, data)
            raise RetryableError("{model} sent a stream that cannot be read.", model=self._endpoint.label) from error
        return event.get("type") not in ("ping", "keepalive")
