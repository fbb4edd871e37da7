"""What the gateway is made of, and what it says when something it needs is missing."""

import logging
from collections.abc import Iterator
from functools import partial

from core.chat.vocabulary import Address, Post
from core.models.model import ModelError
from core.services import Services
from core.storage import records
from core.storage.housekeeping import keep_house
from core.storage.sqlite import Tx
from core.text import Phrase
from gateway.serving import serve

log = logging.getLogger(__name__)


async def run_gateway(services: Services) -> None:
    for gap in gaps(services):
        log.warning("%s", gap)
    await services.db.write(partial(_report_back, services))
    await serve(services, services.board.serve, partial(keep_house, services.db, services.home))


def _report_back(services: Services, tx: Tx) -> None:
    for (address,) in tx.all("DELETE FROM restarts RETURNING address"):
        services.outbox.put(tx, records.load(Address, address), Post(Phrase("The gateway has restarted.")))


def gaps(services: Services) -> Iterator[str]:
    settings, env_file = services.profile.settings, services.home.env_file
    if not services.adapters:
        yield (
            f"No platform is set up. Add TELEGRAM_BOT_TOKEN, DISCORD_BOT_TOKEN, or SLACK_BOT_TOKEN and SLACK_APP_TOKEN "
            f"to {env_file}, or run `talaria setup`."
        )
    for name in services.adapters:
        platform = settings.platform(name)
        if not (settings.allow_from or platform.allow_from or platform.allow_admin_from):
            yield f"Nobody is an admin on {name}. Add {name.upper()}_ALLOWED_USERS=YOUR_USER_ID to {env_file}."
    try:
        services.models.choose(services.profile)
    except ModelError as error:
        yield str(error)
