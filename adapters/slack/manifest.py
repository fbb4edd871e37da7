"""Builds the manifest from which Slack creates the app. This module imports no SDK."""

from typing import Any

# Each scope, with what does not work without it.
SCOPES = {
    "chat:write": "answering",
    "chat:write.public": "streaming a command's answer in public channels that the bot has not joined",
    "commands": "slash commands",
    "app_mentions:read": "hearing mentions",
    "im:history": "direct messages",
    "mpim:history": "group messages",
    "channels:history": "following threads in public channels",
    "groups:history": "following threads in private channels",
    "im:read": "commands in direct messages, and catching up on new ones",
    "mpim:read": "catching up on new group messages",
    "channels:read": "catching up on public channels",
    "groups:read": "catching up on private channels",
    "files:read": "reading files and voice clips",
    "files:write": "sending files",
    "reactions:write": "marking messages as seen or done",
    "users:read": "knowing people's names",
}
_EVENTS = (
    "app_mention",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "app_uninstalled",
    "tokens_revoked",
)
# Most commands go under `/talaria`: all apps in a workspace share the names, and a reserved one fails the manifest.
_COMMANDS = (
    ("/talaria", "Run any Talaria command", "help | new | stop | status | model …"),
    ("/moa", "Ask several models, and get one answer", "question"),
    ("/kanban", "Work with the task board", "list | create title | show id …"),
)
_DESCRIPTION = "An AI agent for your team"


def manifest(name: str, *, agent: bool) -> dict[str, Any]:
    """Return the app's manifest. With `agent`, the app is declared as an agent, which adds Slack's stop button."""
    commands = [
        {"command": command, "description": summary, "usage_hint": usage, "should_escape": False}
        for command, summary, usage in _COMMANDS
    ]
    features: dict[str, Any] = {
        "app_home": {"home_tab_enabled": False, "messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "bot_user": {"display_name": name, "always_online": False},
        "slash_commands": commands,
    }
    scopes = list(SCOPES)
    events = list(_EVENTS)
    if agent:
        features["agent_view"] = {"agent_description": _DESCRIPTION}
        scopes.append("assistant:write")
        events.append("agent_session_stopped")
    return {
        "display_information": {"name": name, "description": _DESCRIPTION},
        "features": features,
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "event_subscriptions": {"bot_events": events},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
            "org_deploy_enabled": False,
            "token_rotation_enabled": False,
        },
    }
