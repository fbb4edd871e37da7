"""One request over HTTP, and the reading of its stream into a draft."""

import asyncio
import json
import logging

import aiohttp
import httpx

from core.models.draft import Draft
from core.models.failures import Complaint
from core.models.model import Transient
from core.models.providers import Endpoint
from core.models.sse import Events
from core.models.tokens import BYTES_PER_TOKEN
from core.models.wire import Wire

log = logging.getLogger(__name__)

LONGEST_STREAM = 100_000_000  # bytes; over twice the longest answer that any model can write, framing included
LONGEST_BODY = 1_000_000  # of a response that is not a stream
FULL_CHUNK_BYTES = 16 * 1024  # the most that the transport returns at once, so more is probably buffered
LINGER_SECONDS = 0.05  # reading on to the end of a finished stream lets its connection be used again
_TIMEOUT = httpx.Timeout(None, connect=10)  # comments would reset a read timeout, so the stall timer is our own


class Exchange:
    def __init__(self, endpoint: Endpoint, wire: Wire, draft: Draft, room: int | None) -> None:
        """`room` is the cap in tokens, if the server cannot be told of it."""
        self._endpoint, self._wire, self._draft, self._room = endpoint, wire, draft, room
        self._read_event = wire.reader(draft)
        self._timer = asyncio.timeout(None)

    async def run(self, http: httpx.AsyncClient, content: bytes, headers: dict[str, str]) -> None:
        """Fails with a `Complaint` or a `Transient`. A stream that simply stops leaves the draft unfinished."""
        endpoint, response = self._endpoint, None
        url, label = self._wire.url(endpoint), endpoint.label
        headers = {"content-type": "application/json", **self._wire.headers(endpoint), **headers}
        try:
            async with self._timer:
                self._allow(endpoint.stall_seconds)
                async with http.stream("POST", url, content=content, headers=headers, timeout=_TIMEOUT) as response:
                    self._draft.accepted = response.is_success
                    await self._read(response)
        except TimeoutError:
            if not self._draft.whole:
                seconds = f"{endpoint.stall_seconds:g}"
                raise Transient("{model} sent nothing for {seconds} s.", model=label, seconds=seconds) from None
        except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError) as error:
            if not self._draft.whole:
                cause = str(error) or type(error).__name__
                failure = Transient("The connection to {model} failed: {cause}", model=label, cause=cause)
                if response is None and isinstance(error.__cause__, aiohttp.ServerDisconnectedError):
                    failure.wait = 0  # a server may close a kept connection just as it is used again
                raise failure from error
        finally:
            if response is not None:  # it and its stream hold each other, and would keep the prompt until a collection
                response.stream = httpx.ByteStream(b"")

    async def _read(self, response: httpx.Response) -> None:
        draft, events, size = self._draft, Events(), 0
        body, is_stream = bytearray(), False
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if response.is_success and sum(map(self._take, events.feed(chunk))):
                is_stream = True
                if self._room and draft.size > self._room * BYTES_PER_TOKEN and not draft.whole:
                    draft.whole = draft.cut_short = True
                    return
                self._allow(LINGER_SECONDS if draft.ended else self._endpoint.stall_seconds)
            elif not is_stream:
                body += chunk
            if size > (LONGEST_STREAM if is_stream else LONGEST_BODY):
                break
            if len(chunk) >= FULL_CHUNK_BYTES:
                await asyncio.sleep(0)  # reading buffered data never suspends, so let other tasks run
        opening = b"" if is_stream else body.lstrip()[:1]
        if not response.is_success or opening == b"<":
            draft.accepted = False
            raise Complaint.in_response(response.status_code, bytes(body), response.headers)
        if not draft.ended:
            for data in [bytes(body)] if opening == b"{" else events.close():
                self._take(data)

    def _allow(self, seconds: float) -> None:
        """Moving a timer costs more than reading a token, so it is left alone while it is nearly right."""
        deadline = asyncio.get_running_loop().time() + seconds
        if abs(deadline - (self._timer.when() or 0)) > seconds / 100:
            self._timer.reschedule(deadline)

    def _take(self, data: bytes) -> bool:
        """Whether the event shows progress."""
        try:
            event = {"type": "done"} if data == b"[DONE]" else json.loads(data.decode(errors="replace"))
            if event.get("error") or event.get("type") in ("error", "response.failed"):
                self._draft.accepted = bool(self._draft.written)
                raise Complaint.in_body(200, event, {})
            self._read_event(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            log.warning("Cannot read this from %s: %.300r", self._endpoint.label, data)
            raise Transient("{model} sent a stream that cannot be read.", model=self._endpoint.label) from error
        return event.get("type") not in ("ping", "keepalive")
