"""Checks the Slack tokens and scopes. It opens no socket, which would take messages from a running gateway."""

from adapters.slack.api import SlackApi
from adapters.slack.manifest import SCOPES
from adapters.slack.settings import SlackSettings
from core.platforms.adapter import PlatformError


async def check(settings: SlackSettings) -> list[tuple[bool, str]]:
    api = SlackApi(settings)
    try:
        return [*await _check_bot_token(api), await _check_app_token(api)]
    finally:
        await api.close()


async def _check_bot_token(api: SlackApi) -> list[tuple[bool, str]]:
    try:
        me = await api.identify()
    except PlatformError as error:
        return [(False, str(error))]
    missing = [
        (False, f"The scope {scope} is needed for {use}; add it under OAuth & Permissions and reinstall the app")
        for scope, use in SCOPES.items()
        if scope not in me.scopes
    ]
    return [(True, f"Signed in to {me.workspace} as @{me.name}"), *(missing or [(True, "The app has every scope")])]


async def _check_app_token(api: SlackApi) -> tuple[bool, str]:
    try:
        await api.socket_url()
    except PlatformError as error:
        return False, str(error)
    return True, "SLACK_APP_TOKEN can open a socket"
