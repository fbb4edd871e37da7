"""Checks the Discord token, intent and permissions. It opens no socket, so it is safe beside a running gateway."""

from typing import Any

import discord
from discord.http import Route

from adapters.discord.adapter import DiscordAdapter
from adapters.discord.client import LOW_IDENTIFY_BUDGET
from adapters.discord.errors import BAD_TOKEN, NO_INTENT
from adapters.discord.settings import DiscordSettings
from core.platforms.adapter import PlatformError

PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    create_public_threads=True,
    read_message_history=True,
    attach_files=True,
    add_reactions=True,
)


async def check(settings: DiscordSettings) -> list[tuple[bool, str]]:
    """Return (passed, message) pairs. The message of a failed check names the fix."""
    if not settings.token:
        return [(False, "Discord has no token. Copy it from the Developer Portal's Bot page to DISCORD_BOT_TOKEN.")]
    adapter = DiscordAdapter(settings)
    try:
        application, servers, gateway = [
            await adapter.client.call(Route("GET", path))
            for path in ("/oauth2/applications/@me", "/users/@me/guilds", "/gateway/bot")
        ]
    except PlatformError as error:
        if str(error) == BAD_TOKEN:
            return [(False, BAD_TOKEN)]
        return [(False, f"Discord is out of reach: {error}. Check the network or proxy.")]
    finally:
        await adapter.close()
    findings = _check_application(application) + _check_servers(servers, application["id"])
    if (remaining := gateway["session_start_limit"]["remaining"]) < LOW_IDENTIFY_BUDGET:
        findings.append(
            (False, f"Discord allows only {remaining} more connections today. Look in the log for a crash loop.")
        )
    return findings


def _check_application(application: dict[str, Any]) -> list[tuple[bool, str]]:
    flags = discord.ApplicationFlags(gateway_message_content=True, gateway_message_content_limited=True)
    has_intent = bool(application.get("flags", 0) & flags.value)
    findings = [
        (True, f"Discord accepts the token of {application['name']}."),
        (has_intent, "Message Content Intent is on." if has_intent else NO_INTENT),
    ]
    if application.get("interactions_endpoint_url"):
        fix = "Clear Interactions Endpoint URL on the Developer Portal's General Information page."
        findings.append((False, f"Slash commands and buttons go to another address. {fix}"))
    return findings


def _check_servers(servers: list[dict[str, Any]], application: str) -> list[tuple[bool, str]]:
    invitation = discord.utils.oauth_url(application, permissions=PERMISSIONS)
    findings = []
    for server in servers:
        granted = discord.Permissions(int(server["permissions"]))
        missing = ", ".join(name.replace("_", " ") for name, is_set in PERMISSIONS & ~granted if is_set)
        if missing and not granted.administrator:
            findings.append((False, f"In {server['name']} the bot may not: {missing}. Invite it again: {invitation}"))
        else:
            findings.append((True, f"The bot is in {server['name']}."))
    return findings or [(False, f"The bot is in no server. Invite it: {invitation}")]
