"""The `Source` class for each kind of run. A class is imported when its kind first has a run."""

from __future__ import annotations

import pkgutil
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from core.runs.source import Source

SOURCES = {  # by `SourceKind`
    "background": "core.delegation.background:BackgroundSource",
    "card": "core.kanban.dispatch.source:CardSource",
    "chat": "core.chat.source:ChatSource",
    "goal": "core.delegation.goals:GoalSource",
    "heartbeat": "core.cron.heartbeats:HeartbeatSource",
    "job": "core.cron.source:JobSource",
    "subagent": "core.delegation.subagents:SubagentSource",
    "webhook": "core.webhooks.source:WebhookSource",
}


@cache
def load_source_class(kind: str) -> type[Source]:
    source_class: type[Source] = pkgutil.resolve_name(SOURCES[kind])
    return source_class
