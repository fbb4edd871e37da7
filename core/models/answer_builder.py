"""Assembles a model's answer from its stream, independently of the wire format."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from core.base.text import replace_lone_surrogates, truncate_line
from core.models import families
from core.models.errors import CallWrittenAsText, EmptyAnswer, ModelError, RetryableError
from core.models.messages import Assistant, ToolCall, Usage
from core.models.model import DeltaListener, ModelRequest, ReasoningDelta, Restart, TextDelta
from core.models.provider_errors import MAX_MESSAGE_LENGTH
from core.models.providers import Endpoint
from core.models.thinking import ThinkFilter

# How the chat templates of Qwen, GLM, MiniMax, Llama, Kimi, Mistral and DeepSeek begin a tool call.
_CALL_MARKUP = re.compile(
    r"^[ \t]*(<(minimax:)?tool_call>|<function(=|_calls>)|<\|(python_tag|tool_call)|\[TOOL_CALLS\]|<｜tool▁calls)",
    re.MULTILINE,
)


@dataclass
class PartialCall:
    """A tool call whose arguments are still arriving."""

    id: str = ""
    name: str = ""
    argument_chunks: list[str] = field(default_factory=list)


class AnswerBuilder:
    """Collects the text, reasoning, tool calls and usage of one answer, and passes each delta to a listener."""

    def __init__(self, listener: DeltaListener) -> None:
        self.calls: list[PartialCall] = []
        self.usage: Usage | None = None  # what the provider has reported so far
        self.raw: Any = None  # provider-specific data to send back with this answer in later requests
        self.accepted = False  # the provider accepted the request, so it charges for the prompt
        self.complete = False  # the provider has sent a stop reason
        self.stream_ended = False  # the stream's last event has arrived
        self.cut_short = False
        self.refused = False
        self.refusal_reason = ""
        self.is_thinking = False  # a thinking block is open, which may stream nothing but keep-alives
        self.text_bytes = 0  # text and reasoning together
        self._listener = listener
        self._text_parts: list[str] = []
        self._reasoning_parts: list[str] = []
        self._filter = ThinkFilter()
        self._high_surrogate = ""  # the first half of a character whose second half is still to come

    @property
    def output_bytes(self) -> int:
        """The size of the output so far, including tool calls."""
        return self.text_bytes + sum(len(piece) for call in self.calls for piece in call.argument_chunks)

    def add_text(self, text: str | None) -> None:
        if text and (text := self._decode(text)):
            for delta in self._filter.feed(text):
                self._emit(delta)

    def add_reasoning(self, text: str | None) -> None:
        if text and (text := self._decode(text)):
            self._emit(ReasoningDelta(text))

    def report_hidden_thinking(self) -> None:
        self._listener(ReasoningDelta(""))

    def finish(self, endpoint: Endpoint, request: ModelRequest) -> Assistant:
        """Return the finished answer. Raises `ModelError` if it is incomplete, empty or otherwise unsafe to act on."""
        if not self.complete:
            raise RetryableError("The answer from {model} ended before it was complete.", model=endpoint.label)
        for delta in self._filter.close():
            self._emit(delta)
        text = "".join(self._text_parts).rstrip()
        if self.cut_short and (self.calls or not text):
            raise ModelError("{model} reached its output limit before it had an answer.", model=endpoint.label)
        if self.refused and (self.calls or not text):
            if cause := replace_lone_surrogates(truncate_line(self.refusal_reason, MAX_MESSAGE_LENGTH)):
                raise ModelError("{model} declined to answer: {cause}", model=endpoint.label, cause=cause)
            raise ModelError("{model} declined to answer.", model=endpoint.label)
        if not (text or self.calls) or not all(call.name for call in self.calls):
            raise EmptyAnswer("{model} sent an empty answer.", model=endpoint.label)
        if not self.calls and _is_call_markup(text, request):
            self._listener(Restart())
            raise CallWrittenAsText(
                "{model} wrote a tool call as text, so it was not run. Turn on tool calls on its server: "
                "llama.cpp needs --jinja, and vLLM needs --enable-auto-tool-choice with a parser.",
                model=endpoint.label,
            )
        return Assistant(
            text,
            self._finish_calls(request),
            "".join(self._reasoning_parts).strip(),
            provider=endpoint.provider,
            model=endpoint.model,
            raw=json.dumps({endpoint.api_mode: self.raw}) if self.raw and _can_replay(endpoint, request) else "",
            cut_short=self.cut_short or self.refused,
        )

    def _decode(self, text: str) -> str:
        """Count the text's bytes and join surrogate pairs. JSON may split an emoji across two events."""
        text, self._high_surrogate = self._high_surrogate + text, ""
        if not text.isascii():
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._high_surrogate = text[:-1], text[-1]
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        self.text_bytes += len(text.encode())
        return text

    def _emit(self, delta: TextDelta | ReasoningDelta | Restart) -> None:
        if isinstance(delta, TextDelta):
            self._text_parts.append(delta.text)
        elif isinstance(delta, ReasoningDelta):
            self._reasoning_parts.append(delta.text)
        else:  # what looked like text was reasoning
            self._reasoning_parts += self._text_parts
            self._text_parts = []
        self._listener(delta)

    def _finish_calls(self, request: ModelRequest) -> tuple[ToolCall, ...]:
        """Return the tool calls, each with a unique id. Local servers may omit an id or reuse an earlier one."""
        if not self.calls:
            return ()
        taken = {"", *(call.id for past in request.messages if isinstance(past, Assistant) for call in past.calls)}
        finished = []
        for call in self.calls:
            call_id = f"call_{os.urandom(8).hex()}" if call.id in taken else call.id
            taken.add(call_id)
            arguments = "".join(call.argument_chunks).strip() or "{}"
            call_id, name, arguments = map(replace_lone_surrogates, (call_id, call.name, arguments))
            finished.append(ToolCall(call_id, name, arguments))
        return tuple(finished)


def _is_call_markup(text: str, request: ModelRequest) -> bool:
    """Whether a line outside any code block begins the markup for a call of one of the request's tools."""
    prose = "".join(text.split("```")[::2])
    found = _CALL_MARKUP.search(prose)
    return found is not None and any(tool.name in prose[found.start() :] for tool in request.tools)


def _can_replay(endpoint: Endpoint, request: ModelRequest) -> bool:
    """Whether the answer's thinking can be sent back. The note that it may be bound to will be gone by then."""
    return not (request.ephemeral_note and families.binds_thinking(endpoint.model))
