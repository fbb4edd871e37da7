"""Observers see a run's progress while it executes, to show it in a chat or write it to a log."""

from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta
from core.storage.sqlite import Tx


class Watcher:
    """Sees one stretch of a run, from when it starts or resumes until it ends, waits or is cut off."""

    def heard(self, delta: Delta) -> None:
        """Called for every token."""

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        """An answer that is not the last is being stored."""

    def tool_started(self, call: ToolCall) -> None:
        pass

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        pass

    def close(self) -> None:
        pass


class Scribe(Watcher):
    """Writes down what a run says and does, for someone who follows it in a log."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def remarked(self, tx: Tx, step: int, answer: Assistant) -> None:
        if answer.text:
            self.write(answer.text)

    def tool_started(self, call: ToolCall) -> None:
        self.write(f"> {call.name} {call.arguments}")

    def tool_ended(self, call: ToolCall, result: ToolResult) -> None:
        self.write(f"< {call.name}{' failed' * result.failed}: {result.text}")
