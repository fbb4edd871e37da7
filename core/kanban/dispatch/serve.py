"""Runs the board's dispatcher and its relay to the chats, once a board exists."""

import asyncio
import contextlib
import logging
from functools import partial

from core.base.discovery import import_in_thread
from core.base.errors import ConfigError
from core.base.host import HostKind
from core.kanban.service import BoardService
from core.services import Services
from core.storage import file_locks
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)


async def serve_board(services: Services, **overrides: object) -> None:
    """Dispatch cards and relay notices until cancelled. `overrides` are settings of the `kanban` section."""
    board, host = services.get(BoardService), services.host
    try:
        store = board.store
    except ConfigError as error:
        log.error("The board is off, and chat goes on without it. %s", error)
        return
    takes_cards = not host.is_gateway or services.profile.settings.kanban.dispatch_in_gateway
    with file_locks.acquire(board.lock_file) if takes_cards else contextlib.nullcontext():
        async with store.subscribe() as changed:
            while not store.exists:
                await changed.wait()
                changed.clear()
        for module in ("core.kanban.owners", "core.kanban.chat.relay", "core.kanban.dispatch.dispatcher"):
            await retry_storage(partial(import_in_thread, module))
        from core.kanban import owners
        from core.kanban.chat.relay import EventRelay
        from core.kanban.dispatch.dispatcher import Dispatcher

        async with asyncio.TaskGroup() as group:
            group.create_task(retry_storage(Dispatcher(services, overrides, takes_cards=takes_cards).serve))
            if host.is_gateway:
                group.create_task(owners.watch_memberships(services))
            if host.kind is not HostKind.DISPATCHER:
                group.create_task(retry_storage(EventRelay(services).serve))
