"""Runs the board's dispatcher and its relay to the chats, once a board exists."""

import asyncio
import contextlib
import logging

from core.board.dispatcher import Dispatcher
from core.board.notices import Relay
from core.board.service import BoardService
from core.host import HostKind
from core.refusal import BadConfig
from core.services import Services
from core.storage import locks

log = logging.getLogger(__name__)


async def serve_board(services: Services, **overrides: object) -> None:
    """Dispatch cards and relay notices until cancelled. `overrides` are settings of the `kanban` section."""
    board, host = services.get(BoardService), services.host
    try:
        store = board.store
    except BadConfig as error:
        log.error("The board is off, and chat goes on without it. %s", error)
        return
    takes_cards = not host.is_gateway or services.profile.settings.kanban.dispatch_in_gateway
    with locks.hold(board.sign_of_life) if takes_cards else contextlib.nullcontext():
        async with store.listening() as changed:
            while not store.exists:
                await changed.wait()
                changed.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(Dispatcher(services, overrides, takes_cards=takes_cards).serve())
            if host.kind is not HostKind.DISPATCHER:
                group.create_task(Relay(services).serve())
