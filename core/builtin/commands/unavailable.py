"""Answers Hermes commands that Talaria does not have, for people who type them out of habit."""

from core.base.text import Phrase
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.platforms.types import Role

_OTHERS = (
    *("topic", "fast", "learn", "bundles", "blueprint", "suggestions"),
    *("curator", "subgoal", "debug", "topup", "codex-runtime"),
)


@command("voice", role=Role.MEMBER, on=Surface.CHAT, aliases=_OTHERS, hidden=True)
async def unavailable(ctx: CommandContext, arguments: Verbatim = "") -> Reply:
    """Not available in Talaria."""
    return Reply(
        Phrase(
            "That Hermes command is not available in Talaria. {command} lists the available commands.", command="/help"
        )
    )
