"""`talaria slack manifest`: print the Slack app's manifest."""

import json
from typing import Annotated

from adapters.slack.manifest import manifest
from core.base.errors import UsageError
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role

MAX_NAME_LENGTH = 35


@command("slack manifest", role=Role.ADMIN, on=Surface.CLI)
async def print_manifest(
    ctx: CommandContext,
    *,
    name: Annotated[str, Arg("What the app is called in Slack.")] = "Talaria",
    no_agent: Annotated[bool, Arg("For workspaces that allow no agents. There is then no stop button.")] = False,
) -> Reply:
    """Print the manifest from which Slack creates the app."""
    if not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
        raise UsageError("An app's name must have 1 to {limit} characters.", limit=MAX_NAME_LENGTH)
    app = manifest(name.strip(), agent=not no_agent)
    return Reply(json.dumps(app, indent=2, ensure_ascii=False), data=app)
