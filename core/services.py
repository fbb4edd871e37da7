"""The long-lived parts of a process. `gateway.wiring` makes each on first use, so a command pays only for its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from collections.abc import Mapping

    import httpx

    from core.agent.compression.compressor import Compressor
    from core.agent.skills import Skills
    from core.approvals.approvals import Approvals
    from core.board.service import BoardService
    from core.chat.adapter import Adapter
    from core.chat.connections import Connections
    from core.chat.inbox import Inbox
    from core.commands.registry import Registry
    from core.delivery.outbox import Outbox
    from core.delivery.sender import Sender
    from core.home import Home
    from core.host import Host
    from core.lifetime import Lifetime
    from core.models.models import Models
    from core.runs.questions import Questions
    from core.runs.run import SourceKind
    from core.runs.runner import Runner
    from core.runs.source import Source
    from core.secrets import Secrets
    from core.settings.profiles import Profile, Profiles
    from core.storage.sqlite import Database
    from core.tasks import Tasks
    from core.terminals.terminals import Terminals
    from core.tools.toolbox import Toolbox


class Services(Protocol):
    home: Home
    host: Host  # this process
    environ: Mapping[str, str]  # the process's own; a profile's `env` adds its `.env`
    lifetime: Lifetime
    secrets: Secrets
    profiles: Profiles
    db: Database
    tasks: Tasks  # background work that may be cancelled when the process stops
    connections: Connections
    inbox: Inbox
    commands: Registry
    runner: Runner
    questions: Questions
    models: Models
    toolbox: Toolbox
    skills: Skills
    compressor: Compressor
    approvals: Approvals
    terminals: Terminals
    board: BoardService
    outbox: Outbox
    sender: Sender

    @property
    def profile(self) -> Profile:
        """The process's own."""

    @property
    def http(self) -> httpx.AsyncClient:
        """Shared. It follows `HTTPS_PROXY`, and no redirects."""

    @property
    def adapters(self) -> Mapping[str, Adapter]:
        """The platforms that are on."""

    def source(self, kind: SourceKind) -> Source: ...

    def source_behind(self, slot: str) -> Source | None:
        """A source that names its slots `SOURCE:…` is told what becomes of them."""

    def refresh_settings(self) -> None:
        """Take up edits to the files, and tell the admins of a broken one."""
