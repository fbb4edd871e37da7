"""What the gateway is made of, and what it says when something it needs is missing."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from functools import partial

from adapters.console import seats
from core.board.serve import serve_board
from core.chat import access, restarts
from core.chat.vocabulary import Post
from core.cron.scheduler import keep_schedule
from core.delivery.outbox import Outbox
from core.models.model import ModelError
from core.models.models import Models
from core.refusal import BadConfig
from core.services import Services
from core.settings.profiles import Profile
from core.storage.housekeeping import keep_house
from core.storage.sqlite import Tx
from core.text import Phrase
from gateway.serving import Part, serve

log = logging.getLogger(__name__)

REVIEW_DELAY_SECONDS = 3  # so that the first answers do not wait for it


async def run_gateway(services: Services) -> None:
    for gap in gaps(services.profile):
        log.warning("%s", gap)
    try:
        services.get(Models).choose(services.profile)
    except ModelError as error:
        log.warning("%s", error)
    await services.db.write(partial(_report_back, services))
    await services.db.write(partial(seats.clear_abandoned, services))
    parts: list[Part] = [
        partial(serve_board, services),
        partial(keep_schedule, services),
        partial(keep_house, services),
        partial(_name_idle_keys, services),
    ]
    if port := services.profile.settings.monitoring.port:
        from gateway.monitoring import Monitor

        parts.append(partial(Monitor(services).serve, port))
    await serve(services, *parts)


async def _name_idle_keys(services: Services) -> None:
    await asyncio.sleep(REVIEW_DELAY_SECONDS)
    from gateway.config.review import remarks

    with contextlib.suppress(BadConfig):  # a broken edit is reported when it is read
        if found := await asyncio.to_thread(remarks, services.profile):
            names = ", ".join(remark.key for remark in found[:50])
            log.warning("`talaria config check` has something to say about: %s", names)


def _report_back(services: Services, tx: Tx) -> None:
    for address in restarts.pop_all(tx):
        services.get(Outbox).put(tx, address, Post(Phrase("The gateway has restarted.")))


def gaps(profile: Profile) -> Iterator[str]:
    settings, env_file = profile.settings, profile.home.env_file
    platforms = [name for name, platform in settings.platforms.items() if platform.is_on]
    if not platforms:
        choices = [" and ".join(platform.token_variables) for platform in profile.platforms.values()]
        *others, last = filter(None, choices)
        yield f"No platform is set up. Add {', '.join(others)}, or {last} to {env_file}, or run `talaria setup`."
    for name in platforms:
        if not has_admin(profile, name):
            yield f"Nobody is an admin on {name}. Add {name.upper()}_ALLOWED_USERS=YOUR_USER_ID to {env_file}."
        if misnamed := settings.platform(name).misnamed_users:
            yield (
                f"A list of {name} users has {', '.join(misnamed[:10])}, which is no user id and admits nobody. "
                f"Put the id in its place: docs/{name}.md says how to find it."
            )


def has_admin(profile: Profile, platform: str) -> bool:
    return bool(access.admins(profile.settings, platform, direct=True))
