"""An answer while it streams in, in no provider's format."""

import codecs
import json
import os
from dataclasses import dataclass, field
from typing import Any

from core.models.messages import Assistant, ToolCall, Usage
from core.models.model import Listener, ModelError, Request, Restart, Thought, Transient, Words
from core.models.providers import Endpoint
from core.models.thinking import ThinkFilter
from core.text import well_formed


@dataclass
class OpenCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)


class Draft:
    def __init__(self, listener: Listener) -> None:
        self.calls: list[OpenCall] = []
        self.usage: Usage | None = None  # as far as the provider has reported it
        self.raw: Any = None  # what this provider wants back with the answer
        self.accepted = False  # the provider took the request on, and so charges for the prompt
        self.whole = False  # the provider has said why it stopped
        self.ended = False  # nothing more will come
        self.cut_short = False
        self.refused = False
        self.size = 0  # bytes of words and thoughts
        self._listener = listener
        self._words: list[str] = []
        self._thoughts: list[str] = []
        self._filter = ThinkFilter()
        self._pairing = codecs.getincrementaldecoder("utf-16-le")("replace")

    @property
    def written(self) -> int:
        """Bytes so far, tool calls included."""
        return self.size + sum(len(piece) for call in self.calls for piece in call.pieces)

    def say(self, text: str | None) -> None:
        if text := self._take(text):
            for delta in self._filter.feed(text):
                self._add(delta)

    def think(self, text: str | None) -> None:
        if text := self._take(text):
            self._add(Thought(text))

    def finish(self, endpoint: Endpoint, request: Request) -> Assistant:
        """Refuses an answer that is unsafe to act on or to store."""
        if not self.whole:
            raise Transient("The answer from {model} ended before it was complete.", model=endpoint.label)
        for delta in self._filter.close():
            self._add(delta)
        text = "".join(self._words).rstrip()
        if self.cut_short and (self.calls or not text):
            raise ModelError("{model} reached its output limit before it had an answer.", model=endpoint.label)
        if self.refused and (self.calls or not text):
            raise ModelError("{model} declined to answer.", model=endpoint.label)
        if not (text or self.calls) or not all(call.name for call in self.calls):
            raise Transient("{model} sent an empty answer.", model=endpoint.label)
        return Assistant(
            text,
            self._closed_calls(request),
            "".join(self._thoughts).strip(),
            provider=endpoint.provider,
            model=endpoint.model,
            raw=json.dumps({endpoint.api_mode: self.raw}) if self.raw else "",
            cut_short=self.cut_short or self.refused,
        )

    def _take(self, text: str | None) -> str:
        """JSON may send the two halves of an emoji in different events."""
        text = self._pairing.decode(text.encode("utf-16-le", "surrogatepass")) if text else ""
        self.size += len(text.encode())
        return text

    def _add(self, delta: Words | Thought | Restart) -> None:
        if isinstance(delta, Restart):
            self._thoughts += self._words
            self._words = []
        else:
            (self._words if isinstance(delta, Words) else self._thoughts).append(delta.text)
        self._listener(delta)

    def _closed_calls(self, request: Request) -> tuple[ToolCall, ...]:
        """Local servers may give a call no id, or the id that they gave the last one."""
        if not self.calls:
            return ()
        taken = {"", *(call.id for past in request.messages if isinstance(past, Assistant) for call in past.calls)}
        closed = []
        for call in self.calls:
            taken.add(call_id := f"call_{os.urandom(8).hex()}" if call.id in taken else call.id)
            closed.append(ToolCall(*map(well_formed, (call_id, call.name, "".join(call.pieces).strip() or "{}"))))
        return tuple(closed)
