"""What the gateway is made of, and what it says when something it needs is missing."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from functools import partial

from core.base.errors import ConfigError
from core.base.text import Phrase
from core.chat import restarts
from core.cron.scheduler import run_scheduler
from core.delivery.outbox import Outbox
from core.kanban.dispatch.serve import serve_board
from core.maintenance.housekeeping import run_housekeeping
from core.models.factory import ModelFactory
from core.models.model import ModelError
from core.platforms.types import Post
from core.services import Services
from core.sessions import authorization
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from gateway.service import open_chats
from gateway.service.supervisor import Component, serve

log = logging.getLogger(__name__)

CONFIG_CHECK_DELAY_SECONDS = 3  # so that the first answers do not wait for it


async def run_gateway(services: Services) -> None:
    for gap in setup_problems(services.profile):
        log.warning("%s", gap)
    try:
        services.get(ModelFactory).choose(services.profile)
    except ModelError as error:
        log.warning("%s", error)
    await services.db.write(partial(_announce_restart, services))
    await services.db.write(partial(open_chats.clear_abandoned, services))
    parts: list[Component] = [
        partial(serve_board, services),
        partial(run_scheduler, services),
        partial(run_housekeeping, services),
        partial(_log_config_diagnostics, services),
    ]
    if port := services.profile.settings.monitoring.port:
        from gateway.service.monitoring import Monitor

        parts.append(partial(Monitor(services).serve, port))
    await serve(services, *parts)


async def _log_config_diagnostics(services: Services) -> None:
    await asyncio.sleep(CONFIG_CHECK_DELAY_SECONDS)
    from gateway.config.check import check_profile

    with contextlib.suppress(ConfigError):  # a broken edit is reported when it is read
        if found := await asyncio.to_thread(check_profile, services.profile):
            names = ", ".join(remark.key for remark in found[:50])
            log.warning("`talaria config check` has something to say about: %s", names)


def _announce_restart(services: Services, tx: Tx) -> None:
    for address in restarts.pop_all(tx):
        services.get(Outbox).put(tx, address, Post(Phrase("The gateway has restarted.")))


def setup_problems(profile: Profile) -> Iterator[str]:
    settings, env_file = profile.settings, profile.home.env_file
    platforms = [name for name, platform in settings.platforms.items() if platform.is_active]
    if not platforms:
        choices = [" and ".join(platform.token_variables) for platform in profile.platforms.values()]
        *others, last = filter(None, choices)
        yield f"No platform is set up. Add {', '.join(others)}, or {last} to {env_file}, or run `talaria setup`."
    for name in platforms:
        if not has_admin(profile, name):
            yield f"Nobody is an admin on {name}. Add {name.upper()}_ALLOWED_USERS=YOUR_USER_ID to {env_file}."
        if misnamed := settings.platform(name).invalid_user_ids:
            yield (
                f"A list of {name} users has {', '.join(misnamed[:10])}, which is no user id and admits nobody. "
                f"Put the id in its place: docs/{name}.md says how to find it."
            )


def has_admin(profile: Profile, platform: str) -> bool:
    return bool(authorization.admin_ids(profile.settings, platform, direct=True))
