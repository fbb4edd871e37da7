"""Learns who the owner is from a code that they send to the bot, and answers them there."""

import asyncio
import logging
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from core.chat import pairing
from core.chat.adapter import Adapter, Receipt
from core.chat.inbox import Inbox
from core.chat.vocabulary import Incoming, Said
from core.refusal import Refusal
from core.runs.run import Outcome
from core.services import Services
from gateway.serving import serve
from gateway.workload import workload

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
GREETING = "I have just set you up. Say hello, and say in two sentences what you can do for me. Use no tools."


class Handshake:
    """An adapter's `Link`, which waits for its code in a private chat and admits nothing else."""

    def __init__(self, on_connected: Callable[[str, str], None]) -> None:
        """`on_connected` gets the bot's name and the code."""
        self._code = pairing.new_code()
        self._on_connected: Callable[[str, str], None] | None = on_connected
        self._heard: asyncio.Future[Said] = asyncio.get_running_loop().create_future()

    async def wait(self, adapter: Adapter) -> Said:
        listening = asyncio.create_task(adapter.listen(self))
        try:
            either: list[asyncio.Future[Any]] = [listening, self._heard]
            await asyncio.wait(either, timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            listening.cancel()
            (ending,) = await asyncio.gather(listening, return_exceptions=True)
        if self._heard.done():
            return self._heard.result()
        if isinstance(ending, Exception):
            raise Refusal("The bot cannot listen: {cause}.", cause=str(ending)) from ending
        raise Refusal("The code did not arrive. Run `talaria setup` again for a new one.")

    async def accept(self, event: Incoming) -> Receipt:
        if isinstance(event, Said) and event.to.direct and not (event.sender.bot or self._heard.done()):
            typed = "".join(unicodedata.normalize("NFKC", event.text).upper().split())
            if self._code in typed:
                self._heard.set_result(event)
        return Receipt(admitted=False)

    def connected(self, bot_name: str) -> None:
        tell, self._on_connected = self._on_connected, None
        if tell:
            tell(bot_name, self._code)

    def troubled(self, cause: str) -> None:
        log.warning("Still trying to connect: %s", cause)

    async def notes(self, prefix: str = "") -> dict[str, str]:
        return {}

    async def note(self, key: str, value: str | None) -> None:
        pass


async def greet(services: Services, said: Said) -> bool:
    """Answer through the gateway's own path. The event keeps its id, so a redelivery of the code is dropped."""
    await services.get(Inbox).accept(replace(said, text=GREETING, quote=None, attachments=()))
    await services.get(Inbox).drain()
    refused_before = (await services.db.read(workload))["undeliverable"]

    async def end_when_idle() -> None:
        while (work := await services.db.read(workload))["queued"] + work["running"] + work["outbox"]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        services.lifetime.end()

    await serve(services, end_when_idle)
    ending = await services.db.all("SELECT ending FROM runs ORDER BY id DESC LIMIT 1")
    is_delivered = (await services.db.read(workload))["undeliverable"] == refused_before
    return is_delivered and [row["ending"] for row in ending] == [Outcome.DONE]
