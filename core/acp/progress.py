"""Shows what an agent does: in the transcript, in its card's log, and on the card and its live message."""

import asyncio
import contextlib
import json
from typing import NoReturn

from core.acp.messages import AgentCall, MessageChunk
from core.acp.permissions import tool_name
from core.base.errors import UserError
from core.base.text import mark_cut, truncate_line
from core.kanban.cards import attempts
from core.kanban.dispatch.source import CardSource
from core.kanban.service import BoardService
from core.models.messages import Assistant, ToolCall, ToolResult
from core.runs.execution import Execution

NOTE_SECONDS = 10  # between two notes on the card, each of which edits its live message
MAX_NOTE_LENGTH = 120
MAX_MESSAGE_LENGTH = 100_000
MAX_OPEN_CALLS = 64
MAX_STORED = 5000  # messages and tool calls in one run


class Progress:
    """Follows one execution's updates."""

    def __init__(self, execution: Execution) -> None:
        self.call_count = 0
        self._execution, self._source = execution, execution.services.get(CardSource)
        self.card = self._source.card_of(execution)
        self._calls: dict[str, AgentCall] = {}  # those that have not ended
        self._logged: set[str] = set()  # those of them whose start is in the log
        self._message_id, self._pieces, self._length = "", list[str](), 0
        self._note, self._has_news = "", asyncio.Event()

    def log(self, text: str) -> None:
        self._source.log(self.card.board, self.card.id, text)

    def show(self, note: str) -> None:
        """Say on the card what the agent is doing now."""
        note = truncate_line(self._execution.services.secrets.mask(note), MAX_NOTE_LENGTH)
        if note and note != self._note:
            self._note = note
            self._has_news.set()

    async def publish_notes(self) -> NoReturn:
        """Write the latest note to the board whenever there is a new one, until cancelled."""
        execution = self._execution
        board, lease_seconds = self._source.board_of(execution), execution.services.get(BoardService).lease_seconds
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            with contextlib.suppress(UserError):  # the dispatcher deals with a lost lease, or a board that is down
                await board.write(attempts.report_progress, self.card.id, self._note, lease_seconds)
            await asyncio.sleep(NOTE_SECONDS)

    async def add_text(self, chunk: MessageChunk) -> None:
        if chunk.message != self._message_id:
            await self._record_message()
            self._message_id = chunk.message
        if kept := chunk.text[: max(0, MAX_MESSAGE_LENGTH - self._length)]:
            self._pieces.append(kept)
        self._length += len(chunk.text)

    def take_message(self) -> str:
        """Return what the agent has said since its last tool call began, and forget it."""
        text, excess = "".join(self._pieces).strip(), self._length - MAX_MESSAGE_LENGTH
        self._pieces, self._length = [], 0
        return mark_cut(text, "", f"{excess} characters", whole=None) if excess > 0 else text

    async def update_call(self, update: AgentCall) -> AgentCall:
        """Apply an update to its call, and return the call as it now stands."""
        if update.id not in self._calls:
            await self._begin_call(update.id)
        call = self._calls[update.id] = self._calls[update.id].updated(update)
        tool_call = ToolCall(call.id, tool_name(call), json.dumps(call.arguments or call.title, ensure_ascii=False))
        is_described = len(call.arguments) > 1 or "command" in call.arguments or call.status not in ("", "pending")
        if is_described and call.id not in self._logged:  # an agent announces a call before its model has written it
            self._logged.add(call.id)
            self._execution.observer.on_tool_start(tool_call)
            self.show(call.arguments.get("command") or " ".join((call.title, *call.paths[:1])))
        if call.status in ("completed", "failed"):
            self._forget(call.id)
            result = ToolResult(call.id, tool_call.name, call.output, failed=call.status == "failed")
            # Stored together, so that recovery never takes it for a call that Talaria still has to make.
            await self._store(Assistant("", (tool_call,)), result)
            self._execution.observer.on_tool_end(tool_call, result)
        return call

    async def _begin_call(self, call_id: str) -> None:
        await self._record_message()
        if len(self._calls) >= MAX_OPEN_CALLS:
            self._forget(next(iter(self._calls)))
        self._calls[call_id] = AgentCall(call_id)
        self.call_count += 1

    def _forget(self, call_id: str) -> None:
        del self._calls[call_id]
        self._logged.discard(call_id)

    async def _record_message(self) -> None:
        if text := self.take_message():
            await self._store(Assistant(text))

    async def _store(self, answer: Assistant, *results: ToolResult) -> None:
        if self._execution.step >= MAX_STORED:
            raise UserError("The coding agent sent over {count} messages and tool calls.", count=MAX_STORED)
        await self._execution.record_interim_message(answer, *results)
