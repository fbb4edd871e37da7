"""Registers the bot's slash commands."""

import re
from collections.abc import Sequence
from typing import Any

from discord.http import Route

from adapters.discord.client import DiscordClient
from core.base.text import truncate
from core.platforms.adapter import MenuItem

MAX_COMMANDS = 100
_NAME = re.compile(r"[-\w]{1,32}")
_TEXT_OPTION = 3


async def publish(client: DiscordClient, items: Sequence[MenuItem]) -> None:
    """Replace the slash commands if they have changed. Discord allows only 200 new commands a day."""
    commands: dict[str, dict[str, Any]] = {}
    for item in items:
        if _NAME.fullmatch(name := item.name.lower()) and len(commands) < MAX_COMMANDS:
            commands.setdefault(name, _render_command(name, item))
    application = client.application_id or (await client.call(Route("GET", "/oauth2/applications/@me")))["id"]
    path = f"/applications/{application}/commands"
    published = await client.call(Route("GET", path))
    if sorted(map(_comparison_key, published)) != sorted(map(_comparison_key, commands.values())):
        await client.call(Route("PUT", path), json=list(commands.values()))


def _render_command(name: str, item: MenuItem) -> dict[str, Any]:
    """Describe a command with at most one text option, which the core parses like any other command line."""
    arguments = {"type": _TEXT_OPTION, "name": "args", "description": truncate(item.usage.strip(), 100, utf16=True)}
    return {
        "name": name,
        "description": truncate(item.summary.strip() or name, 100, utf16=True),
        "options": [arguments] if arguments["description"] else [],
    }


def _comparison_key(command: dict[str, Any]) -> tuple[str, str, list[tuple[str, str]]]:
    options = [(option["name"], option["description"]) for option in command.get("options", ())]
    return command["name"], command["description"], options
