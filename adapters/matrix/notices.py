"""Notices that the adapter posts itself, about an event that will get no answer."""

import logging
from dataclasses import replace

from adapters.common.retries import retry_call
from adapters.matrix import rendering
from adapters.matrix.client import MatrixClient
from adapters.matrix.store import digest
from core.base.bounded import BoundedDict
from core.base.text import Style
from core.platforms.adapter import Rejected
from core.platforms.styled import Mark, StyledText
from core.platforms.types import Address, Author

log = logging.getLogger(__name__)

MAX_REMEMBERED = 1000


class Notices:
    """Posts each notice once. Matrix has no message that only one member sees, so a notice names its reader."""

    def __init__(self, client: MatrixClient) -> None:
        self._client = client
        self._subjects = BoundedDict[str, None](MAX_REMEMBERED)  # of the latest notices

    async def post(self, to: Address, reader: Author, text: str, *subject: str) -> None:
        """Post a notice, unless there has been one about this subject."""
        if (key := digest(to.chat, *subject)) in self._subjects:
            return
        self._subjects[key] = None
        body = StyledText(text)
        if not to.direct:
            body = StyledText(f"{reader.name}: {text}", (Mark(0, len(reader.name), Style.MENTION, reader.id),))
        content = rendering.placed(rendering.render_text(body) | {"msgtype": "m.notice"}, replace(to, reply_to=""))

        async def send() -> None:
            async with self._client.pacer.permit():
                await self._client.send_message(to, content, key, is_private=False)

        try:
            await retry_call(send)
        except Rejected as error:
            log.warning("A notice to %s was not shown: %s", reader.id, error)
