"""Observers see a run's progress while it executes, to show it in a chat or write it to a log."""

from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Delta
from core.storage.sqlite import Tx


class RunObserver:
    """Receives the progress of one execution. The base class ignores everything."""

    def on_delta(self, delta: Delta) -> None:
        """Called for every token that the model streams."""

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        """Called in the transaction that stores a model answer which is not the run's last."""

    def on_tool_start(self, call: ToolCall) -> None:
        """Called when a tool call starts."""

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        """Called when a tool call has returned or failed."""

    def close(self) -> None:
        """Called when the execution is over, whether the run ended, began to wait or was interrupted."""


class LoggingObserver(RunObserver):
    """Logs a run's interim messages and tool calls. A subclass implements `write`."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def on_interim_message(self, tx: Tx, step: int, answer: Assistant) -> None:
        if answer.text:
            self.write(answer.text)

    def on_tool_start(self, call: ToolCall) -> None:
        self.write(f"> {call.name} {call.arguments}")

    def on_tool_end(self, call: ToolCall, result: ToolResult) -> None:
        status = " failed" if result.failed else ""
        self.write(f"< {call.name}{status}: {result.text}")
