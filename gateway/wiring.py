"""The only place where the parts are put together. Each is imported and made on first use."""

from __future__ import annotations

import logging
import pkgutil
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from core.commands.registry import Registry
from core.home import Home
from core.host import Host, HostKind
from core.lifetime import Lifetime
from core.runs.run import SourceKind
from core.secrets import Secrets
from core.storage.schema import CONVERSATIONS
from core.storage.sqlite import Database
from core.tasks import Tasks
from core.text import Phrase
from gateway.config.profiles import ProfileFiles

if TYPE_CHECKING:
    import httpx

    from core.agent.compression.compressor import Compressor
    from core.agent.skills import Skills
    from core.approvals.approvals import Approvals
    from core.board.service import BoardService
    from core.chat.adapter import Adapter
    from core.chat.connections import Connections
    from core.chat.inbox import Inbox
    from core.delivery.outbox import Outbox
    from core.delivery.sender import Sender
    from core.models.models import Models
    from core.runs.questions import Questions
    from core.runs.runner import Runner
    from core.runs.source import Source
    from core.settings.platforms import PlatformSettings
    from core.settings.profiles import Profile, Profiles
    from core.terminals.terminals import Terminals
    from core.tools.toolbox import Toolbox

T = TypeVar("T")
log = logging.getLogger(__name__)

COMMAND_PACKAGES = ("core.commands.families", "gateway.commands")
SOURCES = {
    SourceKind.BACKGROUND: "core.delegation.background:BackgroundSource",
    SourceKind.CARD: "core.board.worker:CardSource",
    SourceKind.CHAT: "core.chat.answers:ChatSource",
    SourceKind.GOAL: "core.delegation.goals:GoalSource",
    SourceKind.JOB: "core.cron.source:JobSource",
    SourceKind.SUBAGENT: "core.delegation.subagents:SubagentSource",
}


def platforms_on(profile: Profile) -> dict[str, PlatformSettings]:
    """Their settings, each with the proxy that applies to it."""
    from core.http import proxy_for

    return {
        name: section.model_copy(update={"proxy": section.proxy or proxy_for(section.base_url, profile.env) or ""})
        for name, section in profile.settings.platforms.items()
        if section.is_on
    }


class _Part(Generic[T]):
    """A service whose class takes the services and nothing else."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, services: Wiring, owner: type) -> T:
        # The database's thread may ask at the same moment, and both must get the same one.
        part: T = vars(services).setdefault(self._name, pkgutil.resolve_name(self._kind)(services))
        return part


def _part(kind: str) -> Any:
    return _Part(kind)


class Wiring:
    """`core.services.Services`, for real."""

    approvals: Approvals = _part("core.approvals.approvals:Approvals")
    board: BoardService = _part("core.board.service:BoardService")
    compressor: Compressor = _part("core.agent.compression.compressor:Compressor")
    connections: Connections = _part("core.chat.connections:Connections")
    inbox: Inbox = _part("core.chat.inbox:Inbox")
    models: Models = _part("core.models.models:Models")
    outbox: Outbox = _part("core.delivery.outbox:Outbox")
    questions: Questions = _part("core.runs.questions:Questions")
    runner: Runner = _part("core.runs.runner:Runner")
    sender: Sender = _part("core.delivery.sender:Sender")
    skills: Skills = _part("core.agent.skills:Skills")
    terminals: Terminals = _part("core.terminals.terminals:Terminals")
    toolbox: Toolbox = _part("core.tools.toolbox:Toolbox")

    _CLOSING_ORDER = ("toolbox", "terminals", "board")

    def __init__(self, home: Home, environ: Mapping[str, str], *, secrets: Secrets | None = None) -> None:
        self.home, self.environ = home, environ
        self.host = Host(HostKind.GATEWAY)  # so that what a one-off command queues is run by the gateway
        self.lifetime = Lifetime()
        self.secrets = secrets or Secrets()
        self.profiles: Profiles = ProfileFiles(home, environ, self.secrets)
        self.db = Database(home.path / "talaria.db", CONVERSATIONS)
        self.tasks = Tasks()
        self.commands = Registry(COMMAND_PACKAGES, lambda: self.profile.plugins.commands)
        self._sources: dict[SourceKind, Source] = {}

    @property
    def profile(self) -> Profile:
        return self.profiles.get(self.home.profile)

    @cached_property
    def http(self) -> httpx.AsyncClient:
        from core.http import client

        return client(self.profile.env)

    @cached_property
    def adapters(self) -> Mapping[str, Adapter]:
        return {
            name: self.profile.platforms[name].build(section) for name, section in platforms_on(self.profile).items()
        }

    def source(self, kind: SourceKind) -> Source:
        if kind not in self._sources:
            self._sources.setdefault(kind, pkgutil.resolve_name(SOURCES[kind])(self))
        return self._sources[kind]

    def source_behind(self, slot: str) -> Source | None:
        prefix = slot.partition(":")[0]
        return self.source(SourceKind(prefix)) if prefix in SOURCES else None

    def refresh_settings(self) -> None:
        for fault in self.profiles.refresh():
            from core.chat.admins import tell_admins

            log.error("An edit was not taken: %s", fault)
            notice = Phrase(
                "A change to the settings was rejected, so the last valid settings still apply. {error}", error=fault
            )
            self.tasks.start(tell_admins(self, notice))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.tasks.cancel()
        made = vars(self)
        for name in self._CLOSING_ORDER:
            if name in made:
                await made[name].close()
        for adapter in made.get("adapters", {}).values():
            await adapter.close()
        if "http" in made:
            await self.http.aclose()
        await self.db.close()
