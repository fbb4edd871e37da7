"""Identifies the owner by a code that they send to the bot, and sends them a first answer."""

import asyncio
import logging
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from core.base.errors import UserError
from core.base.text import Text, plain_text
from core.chat.inbox import Inbox
from core.platforms.adapter import Adapter, Receipt
from core.platforms.incoming import IncomingEvent, IncomingMessage
from core.platforms.types import Address, Author
from core.runs.run import Outcome
from core.services import Services
from core.sessions import pairing
from core.storage.sqlite import Tx
from gateway.service.queue_depths import queue_depths
from gateway.service.supervisor import serve

log = logging.getLogger(__name__)

PAIRING_TIMEOUT_SECONDS = 600
GREETING_PROMPT = "I have just set you up. Say hello, and say in two sentences what you can do for me. Use no tools."


class OwnerPairing:
    """An `AdapterHost` that waits for its code in a private chat, and admits no event."""

    def __init__(self, on_connected: Callable[[str, str], None]) -> None:
        """`on_connected` is called once, with the bot's name and the code."""
        self._code = pairing.new_code()
        self._on_connected: Callable[[str, str], None] | None = on_connected
        self._code_message: asyncio.Future[IncomingMessage] = asyncio.get_running_loop().create_future()

    async def wait(self, adapter: Adapter) -> IncomingMessage:
        """Listen on the adapter, and return the message that holds the code."""
        listening = asyncio.create_task(adapter.listen(self))
        try:
            either: list[asyncio.Future[Any]] = [listening, self._code_message]
            await asyncio.wait(either, timeout=PAIRING_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            listening.cancel()
            (listen_result,) = await asyncio.gather(listening, return_exceptions=True)
        if self._code_message.done():
            return self._code_message.result()
        if isinstance(listen_result, Exception):
            raise UserError("The bot cannot listen: {cause}.", cause=str(listen_result)) from listen_result
        raise UserError("The code did not arrive. Run `talaria setup` again for a new one.")

    async def accept(self, event: IncomingEvent) -> Receipt:
        if (
            isinstance(event, IncomingMessage)
            and event.to.direct
            and not (event.sender.bot or self._code_message.done())
        ):
            typed = "".join(unicodedata.normalize("NFKC", event.text).upper().split())
            if self._code in typed:
                self._code_message.set_result(event)
        return Receipt(admitted=False)

    async def admits(self, author: Author, at: Address) -> bool | None:
        return True if at.direct else None

    def translate(self, text: Text) -> str:
        return plain_text(text)

    def on_connected(self, bot_name: str) -> None:
        callback, self._on_connected = self._on_connected, None
        if callback:
            callback(bot_name, self._code)

    def on_disconnected(self, cause: str) -> None:
        log.warning("Still trying to connect: %s", cause)

    async def load_state(self, prefix: str = "") -> dict[str, str]:
        return {}

    async def save_state(self, key: str, value: str | None) -> None:
        pass


async def send_greeting(services: Services, message: IncomingMessage) -> bool:
    """Have the agent answer the owner's message as the gateway would, and return whether the answer arrived.

    The event keeps its id, so if the platform delivers the code again it is dropped as a duplicate.
    """
    to = replace(message.to, reply_to="")  # so it gets no status reaction, which might outlast this process
    await services.get(Inbox).accept(replace(message, to=to, text=GREETING_PROMPT, quote=None, attachments=()))
    await services.get(Inbox).drain()
    undeliverable_before = (await services.db.read(queue_depths))["undeliverable"]

    def is_busy(tx: Tx) -> bool:
        depths = queue_depths(tx)
        return any(depths[queue] for queue in ("queued", "running", "outbox"))

    async def stop_when_idle() -> None:
        while await services.db.read(is_busy):  # noqa: ASYNC110  (no one event covers all three queues)
            await asyncio.sleep(0.05)
        services.lifetime.stop()

    await serve(services, stop_when_idle)
    last_run = await services.db.all("SELECT ending FROM runs ORDER BY id DESC LIMIT 1")
    is_delivered = (await services.db.read(queue_depths))["undeliverable"] == undeliverable_before
    return is_delivered and [row["ending"] for row in last_run] == [Outcome.DONE]
