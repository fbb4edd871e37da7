"""The boards, as one process holds them. Everything but the store is imported when it is needed."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from core.board import machines
from core.board.folders import Folders
from core.board.subscriptions import Follower
from core.chat.vocabulary import CONSOLE
from core.home import DEFAULT_PROFILE, variable
from core.refusal import BadConfig, Refusal
from core.retry import Backoff
from core.services import Services
from core.storage import locks
from core.storage.doorbell import Doorbell
from core.storage.portable import SqliteStore, Store
from core.storage.schema import Schema
from core.tasks import check_repeatedly

if TYPE_CHECKING:
    from core.board.cards import Json
    from core.chat.vocabulary import Address, Caller

log = logging.getLogger(__name__)

BOARDS = Schema("kanban", int.from_bytes(b"TALK"))
LEASE_SECONDS = 900


def postgres(url: str) -> Store:
    if not url.startswith(("postgresql://", "postgres://")):
        raise BadConfig("The address of a shared board must start with postgresql://.")
    try:
        from core.storage.postgres import PostgresStore
    except ImportError:
        raise BadConfig("PostgreSQL needs an extra: install talaria-gateway[postgres].") from None
    return PostgresStore(url, BOARDS)


class BoardService:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.folders = Folders(services.home.root)
        self.sign_of_life = services.home.of(DEFAULT_PROFILE).runtime / "dispatching.lock"

    @cached_property
    def store(self) -> Store:
        if self.is_shared:
            return postgres(self._root_settings["database_url"])
        root = self._services.home.of(DEFAULT_PROFILE)
        return SqliteStore(root.path / "kanban.db", BOARDS, Doorbell(root.runtime / "board"))

    @property
    def is_shared(self) -> bool:
        return bool(self._root_settings.get("database_url"))

    @property
    def machine(self) -> str:
        return self._root_settings.get("machine_name") or os.uname().nodename

    @cached_property
    def lease_seconds(self) -> float:
        text = variable(self._services.profiles.get(self._services.home.profile).env, "KANBAN_CLAIM_TTL_SECONDS")
        if text and not (text.isdecimal() and 0 < int(text) < 2**31):
            raise BadConfig("TALARIA_KANBAN_CLAIM_TTL_SECONDS must be a number of seconds, not {text}.", text=text)
        return int(text or LEASE_SECONDS)

    @property
    def current(self) -> str:
        """The board that is used when none is named."""
        return variable(self._services.environ, "KANBAN_BOARD") or self.folders.current

    def follower(self, at: Address, caller: Caller, session: str | None = None) -> Follower | None:
        """A chat that this process's gateway is in. None for a terminal, which no gateway can reach."""
        if at.platform == CONSOLE:
            return None
        user, machine = caller.id.partition(":")[2], self.machine if self.is_shared else None
        where = (at.platform, at.chat, at.thread, at.direct, at.reply_to)
        return Follower(*where, user, self._services.home.profile, machine, session, live=True)

    def descriptions(self) -> dict[str, str]:
        """Of the profiles in this home."""
        home = self._services.home
        return {name: _description(home.of(name).path / "profile.yaml") for name in home.profiles()}

    async def roster(self) -> dict[str, str]:
        """Every profile that a card can go to, here or on another machine, with its description."""
        elsewhere = await self.store.read(machines.listed) if self.is_shared else []
        offered = [each["profiles"] for each in reversed(elsewhere)]
        roster: dict[str, str] = {}
        for profiles in (*offered, self.descriptions()):
            roster |= {name: description or roster.get(name, "") for name, description in profiles.items()}
        return dict(sorted(roster.items()))

    async def is_dispatched(self) -> bool:
        if locks.is_held(self.sign_of_life):
            return True
        return self.is_shared and any(each["running"] for each in await self.store.read(machines.listed))

    async def dispatchers(self) -> list[Json]:
        known = await self.store.read(machines.listed)
        if self.is_shared or locks.is_held(self.sign_of_life):
            return known
        return [each | {"running": False} for each in known]  # the lock knows of a death before the table does

    async def repeat(self, look: Callable[[], Awaitable[float]], *others: asyncio.Event) -> None:
        """Call `look` whenever there is news or the seconds that it returned have passed. An outage only delays it."""
        backoff = Backoff(0.5)

        async def check() -> float:
            try:
                seconds = await look()
            except Exception as error:
                log.error("Kanban update failed, retrying: %s", error, exc_info=not isinstance(error, Refusal))
                await asyncio.sleep(0.25)  # an event cuts the backoff short, but not this pause
                return backoff.next_delay()
            backoff.reset()
            return seconds

        async with self.store.listening() as rung:
            await check_repeatedly(check, rung, *others)

    async def close(self) -> None:
        if "store" in vars(self):
            await self.store.close()

    @cached_property
    def _root_settings(self) -> dict[str, str]:
        """Where the board is. Read without validation, so that board commands need not import pydantic."""
        section = self._services.profiles.peek("kanban", DEFAULT_PROFILE)
        return {key: str(section.get(key) or "").strip() for key in ("database_url", "machine_name")}


def _description(path: Path) -> str:
    if not path.exists():
        return ""
    import yaml

    try:
        return str(yaml.safe_load(path.read_bytes())["description"] or "")
    except (yaml.YAMLError, KeyError, TypeError):
        return ""
