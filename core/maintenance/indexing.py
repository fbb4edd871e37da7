"""Brings the search index up to date."""

import asyncio
from functools import partial

from core.maintenance.bulk_writes import write_then_pause
from core.services import Services
from core.storage.tasks import retry_storage

INTERVAL_SECONDS = 120


async def update_search_index(services: Services) -> None:
    from core.search import index

    if await services.db.read(index.has_queued):
        while await write_then_pause(services, index.add_queued):
            pass


async def run_indexing(services: Services) -> None:
    """Index new entries now and then, so that a search finds few left to do."""
    while True:
        await asyncio.sleep(INTERVAL_SECONDS)
        await retry_storage(partial(update_search_index, services))
