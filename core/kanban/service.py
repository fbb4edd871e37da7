"""A process's access to the boards: their database, their folders, and the dispatchers that serve them."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from core.base.errors import ConfigError, UserError
from core.base.faults import is_host_fault
from core.base.home import DEFAULT_PROFILE, get_env_variable
from core.base.retry import Backoff
from core.kanban import machines
from core.kanban.folders import BoardFolders
from core.platforms.types import CONSOLE
from core.services import Services
from core.storage import file_locks
from core.storage.dialect import SqliteStore, SqlStore
from core.storage.notifier import Notifier
from core.storage.schema import Schema
from core.storage.tasks import check_repeatedly

if TYPE_CHECKING:
    from core.kanban.cards.card import Json
    from core.kanban.cards.subscriptions import Subscriber
    from core.platforms.types import Address, Caller

log = logging.getLogger(__name__)

BOARDS = Schema("kanban", int.from_bytes(b"TALK"))
LEASE_SECONDS = 900


def postgres_store(url: str) -> SqlStore:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("The address of a shared board must start with postgresql://.")
    try:
        from core.storage.postgres import PostgresStore  # loads asyncpg
    except ImportError:
        raise ConfigError("PostgreSQL needs an extra: install talaria-gateway[postgres].") from None
    return PostgresStore(url, BOARDS)


class BoardService:
    """Opens the boards' database on first use. All the profiles of a home share it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.folders = BoardFolders(services.home.root)
        self.lock_file = services.home.for_profile(DEFAULT_PROFILE).runtime / "dispatching.lock"

    @cached_property
    def store(self) -> SqlStore:
        if self.is_shared:
            return postgres_store(self._root_settings["database_url"])
        root = self._services.home.for_profile(DEFAULT_PROFILE)
        return SqliteStore(root.path / "kanban.db", BOARDS, Notifier(root.runtime / "board"))

    @property
    def is_shared(self) -> bool:
        """Whether the boards are in PostgreSQL, where other machines can use them."""
        return bool(self._root_settings.get("database_url"))

    @property
    def machine(self) -> str:
        return self._root_settings.get("machine_name") or os.uname().nodename

    @property
    def home_name(self) -> str:
        """What tells this profile's processes from the others on the board. It is the same after a restart."""
        return f"{self.machine if self.is_shared else ''}:{self._services.home.profile}"

    @cached_property
    def lease_seconds(self) -> float:
        text = get_env_variable(
            self._services.profiles.get(self._services.home.profile).env, "KANBAN_CLAIM_TTL_SECONDS"
        )
        if text and not (text.isdecimal() and 0 < int(text) < 2**31):
            raise ConfigError("TALARIA_KANBAN_CLAIM_TTL_SECONDS must be a number of seconds, not {text}.", text=text)
        return int(text or LEASE_SECONDS)

    @property
    def current(self) -> str:
        """The board that is used when none is named."""
        return get_env_variable(self._services.environ, "KANBAN_BOARD") or self.folders.current

    def subscriber_for(self, at: Address, caller: Caller, session: str | None = None) -> Subscriber | None:
        """Return a chat of this gateway as a live subscriber.

        Return None for a terminal, which no gateway can reach.
        """
        from core.kanban.cards.subscriptions import Subscriber

        if at.platform == CONSOLE:
            return None
        user, machine = caller.id.partition(":")[2], self.machine if self.is_shared else None
        where = (at.platform, at.chat, at.thread, at.direct, at.reply_to)
        return Subscriber(
            *where, user, self._services.home.profile, machine, session, live=True, private_thread=at.private_thread
        )

    def local_profiles(self) -> dict[str, str]:
        """Return the description of each profile in this home, by name."""
        home = self._services.home
        return {name: _read_description(home.for_profile(name).path / "profile.yaml") for name in home.profiles()}

    async def all_profiles(self) -> dict[str, str]:
        """Return the description of each profile that can take a card, on any machine, by name."""
        elsewhere = await self.store.read(machines.list_dispatchers) if self.is_shared else []
        offered = [each["profiles"] for each in reversed(elsewhere)]
        descriptions: dict[str, str] = {}
        for profiles in (*offered, self.local_profiles()):
            descriptions |= {name: description or descriptions.get(name, "") for name, description in profiles.items()}
        return dict(sorted(descriptions.items()))

    async def has_dispatcher(self) -> bool:
        if file_locks.is_locked(self.lock_file):
            return True
        return self.is_shared and any(each["running"] for each in await self.store.read(machines.list_dispatchers))

    async def dispatchers(self) -> list[Json]:
        known = await self.store.read(machines.list_dispatchers)
        if self.is_shared or file_locks.is_locked(self.lock_file):
            return known
        # The lock is released as soon as a dispatcher dies, while its row still says that it is running.
        return [each | {"running": False} for each in known]

    async def repeat(self, action: Callable[[], Awaitable[float]], *others: asyncio.Event) -> None:
        """Call `action` after each change to the board, and when the seconds that it returned have passed.

        Setting one of the `others` events calls it too. After an error it is retried with a backoff.
        """
        backoff = Backoff(0.5)

        async def check() -> float:
            try:
                seconds = await action()
            except Exception as error:
                is_expected = is_host_fault(error) or isinstance(error, UserError)
                log.error("Kanban update failed, retrying: %s", error, exc_info=not is_expected)
                await asyncio.sleep(0.25)  # an event cuts the backoff short, but not this pause
                return backoff.next_delay()
            backoff.reset()
            return seconds

        async with self.store.subscribe() as changed:
            await check_repeatedly(check, changed, *others)

    async def close(self) -> None:
        if "store" in vars(self):
            await self.store.close()

    @cached_property
    def _root_settings(self) -> dict[str, str]:
        """The settings that locate the board. They are not validated, so board commands need not load pydantic."""
        section = self._services.profiles.read_raw_section("kanban", DEFAULT_PROFILE)
        return {key: str(section.get(key) or "").strip() for key in ("database_url", "machine_name")}


def _read_description(path: Path) -> str:
    if not path.exists():
        return ""

    try:
        return str(yaml.safe_load(path.read_bytes())["description"] or "")
    except (yaml.YAMLError, KeyError, TypeError):
        return ""
