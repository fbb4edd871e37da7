"""Has a model name sessions when someone first looks for a name, so that a session nobody returns to costs nothing."""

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

MAX_WAIT_SECONDS = 4  # a slower title is there the next time
MAX_EXCHANGES = 5
MAX_MESSAGE_CHARACTERS = 500  # of each message
_INSTRUCTION = (
    "These are one person's messages in a conversation. Do not answer them. "
    "Reply with only a title for the conversation: at most six words, in the messages' language."
)


async def generate_missing(services: Services, caller: Caller, among: Iterable[Session]) -> None:
    if not services.profile.settings.auxiliary.title_generation.enabled:
        return
    if naming := [services.tasks.start(_generate(services, caller, each.id)) for each in among if not each.title]:
        await asyncio.wait(naming, timeout=MAX_WAIT_SECONDS)


async def _generate(services: Services, caller: Caller, session: str) -> None:
    if not (exchanges := await services.db.read(lambda tx: history.last_exchanges(tx, session, MAX_EXCHANGES))):
        return
    said = User(
        "\n".join(f"> {truncate_line(each.prompt.text, MAX_MESSAGE_CHARACTERS)}" for each in reversed(exchanges))
    )
    try:
        model = services.get(ModelFactory).auxiliary(services.profile, "title_generation")
        answer = await model.answer(
            ModelRequest(Payer(caller.id, session, source=SourceKind.CHAT), _INSTRUCTION, [said])
        )
    except UserError as error:
        log.info("Session %s stays unnamed: %s", session, error)
        return
    words = services.secrets.mask(answer.text).strip().partition("\n")[0].strip("#*_`\"'“”「」.。 ")
    if title := truncate_line(words):  # its owner may have named it meanwhile
        await services.db.write(lambda tx: sessions.set_title_if_none(tx, session, title))
