"""Registers Slack. Its SDK is imported only when the adapter is built or checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adapters.slack.settings import SlackSettings
from core.settings.plugins import Platform

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter


def _build(settings: SlackSettings) -> Adapter:
    from adapters.slack.adapter import SlackAdapter  # loads slack_bolt

    return SlackAdapter(settings)


async def _check(settings: SlackSettings) -> list[tuple[bool, str]]:
    from adapters.slack.checkup import check  # loads slack_sdk

    return await check(settings)


PLATFORM = Platform(
    name="slack",
    settings=SlackSettings,
    build=_build,
    check=_check,
    token_variables=("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"),
    setup_hint=(
        "At https://api.slack.com/apps, make an app from what `talaria slack manifest` prints and install it. Copy its "
        "bot token (xoxb-…), and make an app-level token (xapp-…) with the scope connections:write."
    ),
    unsupported_options=("allowed_roles", "reply_to_mode"),
)
