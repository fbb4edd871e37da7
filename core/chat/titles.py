"""Has a model name sessions when someone first looks for a name, so that a session nobody returns to costs nothing."""

import asyncio
import logging
from collections.abc import Iterable

from core.chat import history, sessions
from core.chat.sessions import Session
from core.chat.vocabulary import Caller
from core.models.messages import User
from core.models.model import Payer, Request
from core.models.models import Models
from core.refusal import Refusal
from core.runs.run import SourceKind
from core.services import Services
from core.text import excerpt

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 4  # a slower title is there the next time
EXCHANGES = 5
CHARACTERS = 500  # of each message
_INSTRUCTION = (
    "These are one person's messages in a conversation. Do not answer them. "
    "Reply with only a title for the conversation: at most six words, in the messages' language."
)


async def name_the_unnamed(services: Services, caller: Caller, among: Iterable[Session]) -> None:
    if not services.profile.settings.auxiliary.title_generation.enabled:
        return
    if naming := [services.tasks.start(_name(services, caller, each.id)) for each in among if not each.title]:
        await asyncio.wait(naming, timeout=PATIENCE_SECONDS)


async def _name(services: Services, caller: Caller, session: str) -> None:
    if not (exchanges := await services.db.read(lambda tx: history.last_exchanges(tx, session, EXCHANGES))):
        return
    said = User("\n".join(f"> {excerpt(each.prompt.text, CHARACTERS)}" for each in reversed(exchanges)))
    try:
        model = services.get(Models).auxiliary(services.profile, "title_generation")
        answer = await model.answer(Request(Payer(caller.id, session, source=SourceKind.CHAT), _INSTRUCTION, [said]))
    except Refusal as refusal:
        log.info("Session %s stays unnamed: %s", session, refusal)
        return
    words = services.secrets.mask(answer.text).strip().partition("\n")[0].strip("#*_`\"'“”「」.。 ")
    if title := excerpt(words):  # its owner may have named it meanwhile
        await services.db.write(lambda tx: sessions.set_title_if_none(tx, session, title))
