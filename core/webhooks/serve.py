"""Runs the webhooks' dispatcher, once there is an event for it."""

from functools import partial

from core.base.discovery import import_in_thread
from core.services import Services
from core.storage.tasks import retry_storage
from core.webhooks import events


async def serve_webhooks(services: Services) -> None:
    with events.notifier(services).subscribe() as changed:
        while not await retry_storage(partial(services.db.read, events.routes_with_backlog)):
            await changed.wait()
            changed.clear()
    await retry_storage(partial(import_in_thread, "core.webhooks.dispatcher"))
    from core.webhooks.dispatcher import Dispatcher

    await Dispatcher(services).serve()
