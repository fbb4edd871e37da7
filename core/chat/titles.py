"""Generates session titles with a model.

A title is generated only when someone first needs one, so a session that nobody returns to costs nothing.
"""

import asyncio
import logging
from collections.abc import Iterable

from core.base.errors import UserError
from core.base.text import truncate_line
from core.chat import history
from core.models.factory import ModelFactory
from core.models.messages import User
from core.models.model import ModelRequest, Payer
from core.platforms.types import Caller
from core.runs.run import SourceKind
from core.services import Services
from core.sessions import sessions
from core.sessions.sessions import Session

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 4  # a title that takes longer is still saved, and is shown the next time
MAX_EXCHANGES = 5
MAX_MESSAGE_CHARACTERS = 500
_INSTRUCTION = (
    "These are one person's messages in a conversation. Do not answer them. "
    "Reply with only a title for the conversation: at most six words, in the messages' language."
)


async def generate_missing(services: Services, caller: Caller, among: Iterable[Session]) -> None:
    """Generate a title for each of these sessions that has none, and wait a few seconds for them. The caller pays."""
    if not services.profile.settings.auxiliary.title_generation.enabled:
        return
    tasks = [services.tasks.start(_generate(services, caller, session.id)) for session in among if not session.title]
    if tasks:
        await asyncio.wait(tasks, timeout=MAX_WAIT_SECONDS)


async def _generate(services: Services, caller: Caller, session: str) -> None:
    exchanges = await services.db.read(lambda tx: history.last_exchanges(tx, session, MAX_EXCHANGES))
    if not exchanges:
        return
    quotes = (f"> {truncate_line(exchange.prompt.text, MAX_MESSAGE_CHARACTERS)}" for exchange in reversed(exchanges))
    request = ModelRequest(
        Payer(caller.id, session, source=SourceKind.CHAT, is_admin=caller.is_admin),
        _INSTRUCTION,
        [User("\n".join(quotes))],
    )
    try:
        model = services.get(ModelFactory).auxiliary(services.profile, "title_generation")
        answer = await model.answer(request)
    except UserError as error:
        log.info("Could not generate a title for session %s: %s", session, error)
        return
    first_line = services.secrets.mask(answer.text).strip().partition("\n")[0].strip("#*_`\"'“”「」.。 ")
    if title := truncate_line(first_line):  # its owner may have given it a title meanwhile
        await services.db.write(lambda tx: sessions.set_title_if_none(tx, session, title))
