"""`Settings`, which combines the settings of every area."""

from zoneinfo import ZoneInfo

from core.settings.acp import CodingAgentSettings
from core.settings.agent import AgentSettings
from core.settings.approvals import ApprovalSettings
from core.settings.chat import ChatSettings
from core.settings.delegation import DelegationSettings
from core.settings.kanban import BoardSettings
from core.settings.models import ModelSettings
from core.settings.network import NetworkSettings
from core.settings.repos import RepoSettings
from core.settings.rooms import RoomSettings
from core.settings.service import ServiceSettings
from core.settings.streaming import StreamingSettings
from core.settings.terminal import TerminalSettings
from core.settings.webhooks import WebhookSettings


class Settings(
    ServiceSettings,
    WebhookSettings,
    RepoSettings,
    CodingAgentSettings,
    BoardSettings,
    DelegationSettings,
    ApprovalSettings,
    NetworkSettings,
    TerminalSettings,
    AgentSettings,
    StreamingSettings,
    RoomSettings,
    ChatSettings,
    ModelSettings,
):
    """All of a profile's settings. Each base class adds the top-level keys of one area."""

    @property
    def zone(self) -> ZoneInfo | None:
        """The configured time zone, or None for the host's."""
        return ZoneInfo(self.timezone) if self.timezone else None
