"""Runs the gateway's components."""

import asyncio
import contextlib
import logging
from functools import partial

from core.base.discovery import import_in_thread
from core.base.errors import ConfigError
from core.chat import restarts
from core.chat.inbox import Inbox
from core.cron.scheduler import run_scheduler
from core.delegation.process_watcher import ProcessWatcher
from core.kanban.dispatch.serve import serve_board
from core.maintenance import upgrade
from core.maintenance.former_admins import announce_listed_members
from core.maintenance.housekeeping import run_housekeeping
from core.maintenance.indexing import run_indexing
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.runs import rows
from core.services import Services
from core.sessions.admins import refresh_settings
from core.settings.root import Settings
from core.storage.tasks import retry_storage, wait_for_event
from core.webhooks.chats import EventChats
from core.webhooks.serve import serve_webhooks
from gateway.config.setup_problems import setup_problems
from gateway.service import open_chats
from gateway.service.supervisor import Component, serve

log = logging.getLogger(__name__)

CONFIG_CHECK_DELAY_SECONDS = 3  # keeps the check from slowing the first answers
SETTINGS_CHECK_SECONDS = 15
REMOVAL_DELAY_SECONDS = 15  # a settings file that is wrong for less than this stops nobody's work


async def run_gateway(services: Services) -> None:
    """Serve chats, the board, scheduled jobs, webhooks and housekeeping until the process is asked to stop."""
    for problem in setup_problems(services.profile):
        log.warning("%s", problem)
    try:
        services.get(ModelFactory).choose(services.profile)
    except ModelError as error:
        log.warning("%s", error)
    await services.db.write(partial(restarts.announce, services))
    await services.db.write(partial(announce_listed_members, services))
    await services.db.write(partial(upgrade.tell_admins, services))
    await services.db.write(partial(open_chats.clear_abandoned, services))
    await services.db.write(services.get(ProcessWatcher).report_interrupted)
    components: list[Component] = [
        partial(serve_board, services),
        partial(run_scheduler, services),
        partial(serve_webhooks, services),
        partial(run_housekeeping, services),
        partial(run_indexing, services),
        partial(_log_config_diagnostics, services),
        partial(_watch_allowlists, services),
    ]
    services.get(Inbox).event_router = EventChats(services)
    if services.profile.settings.webhook.enabled:
        from core.webhooks.server import Listener  # loads aiohttp

        components.append(Listener(services).serve)
    if port := services.profile.settings.monitoring.port:
        from gateway.service.monitoring import Monitor  # loads prometheus_client

        components.append(partial(Monitor(services).serve, port))
    await serve(services, *components)


async def _watch_allowlists(services: Services) -> None:
    """After the start and each change to the settings, stop the work of the people whom they no longer admit."""
    with services.profiles.subscribe() as reloaded:
        before = services.profile.settings
        if await retry_storage(partial(services.db.read, rows.list_all_open)):
            services.tasks.start(_stop_removed_users(services, None, before, REMOVAL_DELAY_SECONDS))
        while True:
            while not await wait_for_event(reloaded, SETTINGS_CHECK_SECONDS):
                refresh_settings(services)  # during a long turn, nothing else may read the files
            reloaded.clear()
            after = services.profile.settings
            services.tasks.start(_stop_removed_users(services, before, after, REMOVAL_DELAY_SECONDS))
            before = after


async def _stop_removed_users(services: Services, before: Settings | None, after: Settings, delay: float) -> None:
    await asyncio.sleep(delay)
    await retry_storage(partial(import_in_thread, "core.maintenance.removed_users"))
    from core.maintenance.removed_users import stop_removed_users

    refresh_settings(services)
    await retry_storage(partial(stop_removed_users, services, before, after))


async def _log_config_diagnostics(services: Services) -> None:
    await asyncio.sleep(CONFIG_CHECK_DELAY_SECONDS)
    await retry_storage(partial(_check_config, services))


async def _check_config(services: Services) -> None:
    from gateway.config.check import check_profile  # loads pydantic_settings

    with contextlib.suppress(ConfigError):  # an invalid edit is reported when the settings are reloaded
        if diagnostics := await asyncio.to_thread(check_profile, services.profile):
            names = ", ".join(diagnostic.key for diagnostic in diagnostics[:50])
            log.warning("Run `talaria config check` to see the warnings about: %s", names)
