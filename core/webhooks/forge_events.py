"""A forge's event means only that its pull requests should be looked at now. The look asks the forge what happened."""

import asyncio
from functools import partial

from core.kanban.cards import pull_requests
from core.kanban.cards.transaction import Board
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.services import Services
from core.storage.tasks import retry_storage

PAUSE_SECONDS = 1  # for each open pull request, so that a busy repository stays within its forge's rate limit


class ForgeEvents:
    """Nothing is stored, because every pull request is looked at when the gateway starts."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._waiting: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by repository

    def notice(self, repo: str) -> None:
        self._waiting.add(repo)
        if repo not in self._tasks or self._tasks[repo].done():
            self._tasks[repo] = self._services.tasks.start(self._ask_for_looks(repo))

    async def _ask_for_looks(self, repo: str) -> None:
        store = self._services.get(BoardService).store
        while repo in self._waiting and store.exists:
            self._waiting.remove(repo)
            count = await retry_storage(partial(Board(store, DEFAULT_BOARD).write, pull_requests.make_due, [repo]))
            await asyncio.sleep(PAUSE_SECONDS * max(count, 0.1))
