"""Counts a coding agent's model calls as they pass the proxy, and stops the agent when it may make no more.

Agents report their usage late, in part or not at all, so a budget could not rest on their reports.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from importlib import import_module

from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.models.answer_builder import AnswerBuilder
from core.models.errors import ModelError, OverBudget
from core.models.http_stream import MAX_BODY_BYTES, MAX_STREAM_BYTES
from core.models.meter import UsageMeter
from core.models.model import Delta, TextDelta
from core.models.provider_errors import ProviderError
from core.models.providers import Endpoint
from core.models.sse import SseParser
from core.models.tokens import BYTES_PER_TOKEN
from core.models.wire import Json, WireFormat
from core.network.permissions import Refused
from core.network.policy import ResponseListener
from core.runs.execution import Execution

MAX_FAILURES = 5  # in a row; some agents would retry for ever
TEXT_START_LENGTH = 80


class _Answer:
    """Reads the usage from a response while it passes."""

    def __init__(self, api_mode: str, on_data: Callable[[], object]) -> None:
        self.builder = AnswerBuilder(self._on_delta)
        self.status = 0
        self.text = ""  # how it begins
        self.body = bytearray()  # unless it is a stream
        wire: WireFormat = import_module(f"core.models.wires.{api_mode}").WIRE
        self._api_mode, self._on_data, self._read_event = api_mode, on_data, wire.reader(self.builder)
        self._events, self._size = SseParser(), 0

    def add(self, status: int, data: bytes) -> None:
        self._on_data()
        self.status, self.builder.accepted = status, status == HTTPStatus.OK
        self._size += len(data)
        if self._size <= MAX_BODY_BYTES:
            self.body += data
        for event in self._events.feed(data) if self._size <= MAX_STREAM_BYTES else ():
            self.body.clear()
            self._read(parse_json_object(event) or {"type": "done"})

    def close(self) -> None:
        """Read an answer that came as one object, as if it were the event of a stream that holds the usage."""
        if self.builder.accepted and (whole := parse_json_object(bytes(self.body))):
            as_event = {
                "anthropic_messages": {"type": "message_start", "message": whole},
                "codex_responses": {"type": "response.completed", "response": whole},
            }
            self._read(as_event.get(self._api_mode, whole))

    def _read(self, event: Json) -> None:
        # The agent decides what to make of a malformed event. Usage that cannot be read is estimated.
        with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
            self._read_event(event)

    def _on_delta(self, delta: Delta) -> None:
        if isinstance(delta, TextDelta) and len(self.text) < TEXT_START_LENGTH:
            self.text = (self.text + delta.text).lstrip()[:TEXT_START_LENGTH]


class ModelCalls:
    """The model calls of one execution."""

    def __init__(self, execution: Execution, model: Endpoint) -> None:
        self.started = 0
        self.last_failure: ModelError | None = None  # unless a call that began after it has succeeded
        self._recent: deque[_Answer] = deque(maxlen=4)
        self._execution, self._model = execution, model
        self._meter = UsageMeter(execution.services, execution.profile, model)
        self._failures = 0
        self._stop: asyncio.Future[UserError] = asyncio.get_running_loop().create_future()

    def failure_behind(self, message: str) -> ModelError | None:
        """Return the failure that an agent's last message stands for, if any.

        Some agents end their turn with the provider's error as their message. But a failed call may also be a side
        task, such as naming the session. The message is then the model's own.
        """
        is_from_model = any(answer.text and answer.text.rstrip() in message for answer in self._recent)
        return None if is_from_model else self.last_failure

    async def wait_for_stop(self) -> UserError:
        """Wait until the agent must stop, and return why."""
        return await asyncio.shield(self._stop)

    @contextlib.asynccontextmanager
    async def count(self, api_mode: str, request_bytes: int) -> AsyncIterator[ResponseListener]:
        """Check one call against the limits, and record what it cost. Raises `Refused` if it may not be made."""
        payer = self._execution.payer

        def estimate_prompt() -> int:
            return request_bytes // BYTES_PER_TOKEN + 1

        self.started += 1
        try:
            check_steps(self._execution, self.started)
            reservation = await self._meter.reserve(payer, estimate_prompt)
        except (OutOfSteps, OverBudget) as error:
            self._stop_agent(error)
            raise Refused(str(error)) from None
        answer = _Answer(api_mode, self._execution.idle_timeout.reset)
        self._recent.append(answer)
        earlier_failure = self.last_failure
        try:
            yield answer.add
        finally:
            answer.close()
            self._meter.charge(reservation, payer, answer.builder, estimate_prompt)
            if answer.status != HTTPStatus.OK:
                self._note_failure(answer)
            elif self.last_failure is earlier_failure:
                self._failures, self.last_failure = 0, None

    def _note_failure(self, answer: _Answer) -> None:
        error = ProviderError(HTTPStatus.BAD_GATEWAY, "no response")
        if answer.status:
            error = ProviderError.from_response(answer.status, bytes(answer.body), {})
        self.last_failure = error.to_model_error(self._model.label)
        self._failures += 1
        if self._failures >= MAX_FAILURES or answer.status == HTTPStatus.UNAUTHORIZED:
            self._stop_agent(self.last_failure)

    def _stop_agent(self, error: UserError) -> None:
        if not self._stop.done():
            self._stop.set_result(error)


class OutOfSteps(UserError):
    """The agent has made as many steps as `agent.max_turns` allows."""


def check_steps(execution: Execution, steps: int) -> None:
    if steps > (limit := execution.profile.settings.agent.max_turns):
        raise OutOfSteps(
            "The coding agent used all its {count} steps. An admin can raise agent.max_turns.", count=limit
        )
