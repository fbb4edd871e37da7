"""Observers see a run's progress while it executes, to show it in a chat or write it to a log."""

from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta
from core.storage.sqlite import Tx


class RunObserver:
    """Sees one stretch of a run, from when it starts or resumes until it ends, waits or is cut off."""

    def on_delta(self, delta: Delta) -> None:
        """Called for every token."""

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        """An answer that is not the last is being stored."""

    def on_tool_start(self, call: ToolCall) -> None:
        pass

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        pass

    def close(self) -> None:
        pass


class LoggingObserver(RunObserver):
    """Writes down what a run says and does, for someone who follows it in a log."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        if answer.text:
            self.write(answer.text)

    def on_tool_start(self, call: ToolCall) -> None:
        self.write(f"> {call.name} {call.arguments}")

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        self.write(f"< {call.name}{' failed' * result.failed}: {result.text}")
