"""An OpenAI-compatible chat model that recites scripted answers at a set pace."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from tests.benchmarks.peers.script import MARKER, Question

Json = dict[str, Any]

MODEL = "benchmark-model"
API_KEY = "benchmark-key"
CONTEXT_TOKENS = 200_000
SIDE_REPLY = "Noted"
_LONGEST_STALL_S = 60


@dataclass
class Pace:
    first_token_s: float = 0.2
    tokens_per_s: float = 50
    stall_after: int | None = None  # go silent after this many tokens, keeping the turn in flight


@dataclass(frozen=True)
class Call:
    at: float
    size: int
    tools: int
    tool_bytes: int
    is_turn: bool  # False for titles, summaries and other calls that hold no open question


class Model:
    def __init__(self) -> None:
        self.pace = Pace()
        self.questions: dict[int, Question] = {}
        self.calls: list[Call] = []
        self.last_activity_at = 0.0

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/chat/completions", self._complete), web.get("/v1/models", self._catalogue)]

    async def _catalogue(self, _: web.Request) -> web.Response:
        entry = {"id": MODEL, "object": "model", "owned_by": "benchmark", "context_length": CONTEXT_TOKENS}
        return web.json_response({"object": "list", "data": [entry]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        raw = await request.read()
        self.last_activity_at = now = time.monotonic()
        body = json.loads(raw)
        asked = self._open_questions(body)
        tools = body.get("tools") or []
        tool_bytes = len(json.dumps(tools, separators=(",", ":"), ensure_ascii=False).encode()) if tools else 0
        self.calls.append(Call(now, len(raw), len(tools), tool_bytes, bool(asked)))
        for question in asked:
            question.requested_at.append(now)
        written = sum(len(question.tokens) for question in asked) or 1
        read = len(raw) // 4
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        head = {"id": f"chatcmpl-{len(self.calls)}", "created": int(time.time()), "model": MODEL}
        if body.get("stream"):
            return await _stream(request, head, self._recite(asked), usage)
        message = {"role": "assistant", "content": "".join([token async for token in self._recite(asked)])}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": usage})

    def _open_questions(self, body: Json) -> list[Question]:
        """The unanswered questions put since the model last spoke or, failing those, any earlier ones."""
        messages = [(message["role"], str(message.get("content") or "")) for message in body["messages"]]
        if not body.get("tools") and "title" in messages[0][1].lower():
            return []
        transcript = "\n".join(text for _, text in messages)
        last_reply = max((index for index, (role, _) in enumerate(messages) if role == "assistant"), default=0)
        for scope in (messages[last_reply:], messages):
            numbers = dict.fromkeys(int(n) for role, text in scope if role == "user" for n in MARKER.findall(text))
            if unanswered := [self.questions[n] for n in numbers if self.questions[n].last_word not in transcript]:
                return unanswered
        return []

    async def _recite(self, asked: list[Question]) -> AsyncIterator[str]:
        if not asked:
            yield SIDE_REPLY
        pace = self.pace
        due = time.monotonic() + pace.first_token_s
        for question in asked:
            for position, token in enumerate(question.tokens):
                if position == pace.stall_after:
                    due += _LONGEST_STALL_S
                await asyncio.sleep(due - time.monotonic())
                due += 1 / pace.tokens_per_s
                self.last_activity_at = question.last_token_at = time.monotonic()
                question.first_token_at = question.first_token_at or question.last_token_at
                yield token if position or question is asked[0] else "\n\n" + token


async def _stream(request: web.Request, head: Json, tokens: AsyncIterator[str], usage: Json) -> web.StreamResponse:
    def event(delta: Json, finish: str | None = None, **extra: Json) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        chunk = head | {"object": "chat.completion.chunk", "choices": choices} | extra
        return f"data: {json.dumps(chunk)}\n\n".encode()

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write(event({"role": "assistant", "content": ""}))
        async for token in tokens:
            await response.write(event({"content": token}))
        await response.write_eof(event({}, "stop", usage=usage) + b"data: [DONE]\n\n")
    return response
