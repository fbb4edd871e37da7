"""Reactions, for platforms that take any emoji."""

from core.platforms.adapter import Emoji, Reaction

STATUS_EMOJI = {Reaction.SEEN: "👀", Reaction.DONE: "✅", Reaction.FAILED: "❌"}


def fully_qualified(emoji: Emoji) -> str:
    """Add the variation selector to the heart. Without it, the heart is a text symbol."""
    return emoji.replace("❤", "❤\ufe0f")
