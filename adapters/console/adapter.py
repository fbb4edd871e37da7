"""The adapter for one terminal chat."""

import asyncio
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from core.base.text import Style
from core.platforms.adapter import FAILURE_PREFIX, AdapterHost, Limits, LocalChat, OutgoingMessage
from core.platforms.incoming import ButtonPress, IncomingEvent, IncomingMessage
from core.platforms.styled import StyledText
from core.platforms.types import CONSOLE, OPERATOR, Address, Author

_AUTHOR = Author(OPERATOR.id.partition(":")[2], OPERATOR.name)
_MODEL_TEXT_SLOT = re.compile(r"run:\d+:\d+")
_TOOL_CALL_SLOT = re.compile(r"run:\d+:call:.*")


class ConsoleView(Protocol):
    """Displays a terminal chat's messages, on an interactive screen or through a pipe."""

    def show(self, message: OutgoingMessage) -> None:
        """Show a message. It replaces an earlier one with the same slot, and an empty one removes that."""


class ConsoleAdapter(LocalChat):
    """Turns typed lines into events, and passes outgoing messages to a view."""

    limits = Limits(
        max_characters=2**31,
        append_only=True,
        streaming={"edit_interval": 0.06, "buffer_threshold": 0, "cursor": "", "fresh_final_after_seconds": 0},
        max_upload_bytes=2**63,
    )
    view: ConsoleView  # must be set before the adapter starts listening

    def __init__(self, chat_id: str, run_options: Mapping[str, Any]) -> None:
        """`run_options` are fields of `RunSpec` that every turn in this chat gets."""
        self.address, self.run_options = Address(CONSOLE, chat_id, direct=True), run_options
        self.command_failed = False
        self._adapter_host: asyncio.Future[AdapterHost] = asyncio.get_running_loop().create_future()
        self._ids = (f"{chat_id}:{number}" for number in itertools.count())

    def message_event(self, text: str) -> IncomingMessage:
        return IncomingMessage(next(self._ids), self.address, _AUTHOR, text, mentioned=True)

    def button_event(self, action: str, slot: str) -> ButtonPress:
        return ButtonPress(next(self._ids), self.address, _AUTHOR, action, slot)

    async def submit(self, event: IncomingEvent) -> None:
        """Pass an event to the inbox, once the adapter is listening."""
        receipt = await (await self._adapter_host).accept(event)
        if receipt.notice:
            self.view.show(OutgoingMessage(StyledText(receipt.notice), slot=event.id))

    async def listen(self, host: AdapterHost) -> None:
        host.on_connected("talaria")
        self._adapter_host.set_result(host)
        await asyncio.Future()

    def fits(self, body: StyledText) -> bool:
        return True

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        self.command_failed |= message.slot.startswith(FAILURE_PREFIX)
        self.view.show(message)
        return message.slot

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        self.view.show(message)

    async def delete(self, to: Address, ref: str) -> None:
        self.view.show(OutgoingMessage(StyledText(""), slot=ref))

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        """Show the file's path, since the file is already on this machine."""
        return await self.send(to, OutgoingMessage(StyledText(str(file)), slot=key), key=key)

    async def close(self) -> None:
        pass


def is_model_text(message: OutgoingMessage) -> bool:
    return bool(_MODEL_TEXT_SLOT.fullmatch(message.slot))


def is_tool_call(message: OutgoingMessage) -> bool:
    return bool(_TOOL_CALL_SLOT.fullmatch(message.slot))


def question_subject(message: OutgoingMessage) -> str:
    """Return what a question is about: the command that it quotes, or else its first line."""
    quoted = (message.body.text[mark.start : mark.end] for mark in message.body.marks if mark.style is Style.BLOCK)
    return next(quoted, message.body.text.partition("\n")[0])
