"""One terminal, as the core sees it."""

import asyncio
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from core.chat.adapter import Limits, Link, Page
from core.chat.vocabulary import CONSOLE, OPERATOR, Address, Incoming, Pressed, Said, Sender
from core.delivery.outbox import FAILURE_PREFIX
from core.delivery.styled import Styled
from core.text import Style

_SENDER = Sender(OPERATOR.id.partition(":")[2], OPERATOR.name)
_MODELS_WORDS = re.compile(r"run:\d+:\d+")
_TOOL_CALL = re.compile(r"run:\d+:call:.*")


class View(Protocol):
    def show(self, page: Page) -> None:
        """A page with the slot of an earlier one takes its place, and an empty one removes it."""


class ConsoleAdapter:
    limits = Limits(
        characters=2**31,
        scrolls=True,
        streaming={"edit_interval": 0.06, "buffer_threshold": 0, "cursor": "", "fresh_final_after_seconds": 0},
        upload_bytes=2**63,
    )
    view: View  # set before anything is served

    def __init__(self, seat: str, work: Mapping[str, Any]) -> None:
        self.address, self.work = Address(CONSOLE, seat, direct=True), work
        self.command_failed = False
        self._link: asyncio.Future[Link] = asyncio.get_running_loop().create_future()
        self._ids = (f"{seat}:{number}" for number in itertools.count())

    def said(self, text: str) -> Said:
        return Said(next(self._ids), self.address, _SENDER, text, mentioned=True)

    def pressed(self, action: str, slot: str) -> Pressed:
        return Pressed(next(self._ids), self.address, _SENDER, action, slot)

    async def hand_over(self, event: Incoming) -> None:
        receipt = await (await self._link).accept(event)
        if receipt.notice:
            self.view.show(Page(Styled(receipt.notice), slot=event.id))

    async def listen(self, link: Link) -> None:
        link.connected("talaria")
        self._link.set_result(link)
        await asyncio.Future()

    def fits(self, body: Styled) -> bool:
        return True

    async def send(self, to: Address, page: Page, *, key: str) -> str:
        self.command_failed |= page.slot.startswith(FAILURE_PREFIX)
        self.view.show(page)
        return page.slot

    async def edit(self, to: Address, ref: str, page: Page) -> None:
        self.view.show(page)

    async def delete(self, to: Address, ref: str) -> None:
        self.view.show(Page(Styled(""), slot=ref))

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        """The file is on this machine already."""
        return await self.send(to, Page(Styled(str(file)), slot=key), key=key)

    async def close(self) -> None:
        pass


def is_models_words(page: Page) -> bool:
    return bool(_MODELS_WORDS.fullmatch(page.slot))


def is_tool_call(page: Page) -> bool:
    return bool(_TOOL_CALL.fullmatch(page.slot))


def subject_of(page: Page) -> str:
    """What a question is about: the command that it quotes, else its first line."""
    quoted = (page.body.text[mark.start : mark.end] for mark in page.body.marks if mark.style is Style.BLOCK)
    return next(quoted, page.body.text.partition("\n")[0])
