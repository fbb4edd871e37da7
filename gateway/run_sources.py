"""The `Source` class for each kind of run."""

from core.chat.source import ChatSource
from core.cron.heartbeats import HeartbeatSource
from core.cron.source import JobSource
from core.delegation.background import BackgroundSource
from core.delegation.goals import GoalSource
from core.delegation.subagents import SubagentSource
from core.kanban.dispatch.source import CardSource
from core.runs.run import SourceKind
from core.runs.source import Source
from core.webhooks.source import WebhookSource

SOURCES: dict[str, type[Source]] = {
    SourceKind.BACKGROUND: BackgroundSource,
    SourceKind.CARD: CardSource,
    SourceKind.CHAT: ChatSource,
    SourceKind.GOAL: GoalSource,
    SourceKind.HEARTBEAT: HeartbeatSource,
    SourceKind.JOB: JobSource,
    SourceKind.SUBAGENT: SubagentSource,
    SourceKind.WEBHOOK: WebhookSource,
}
