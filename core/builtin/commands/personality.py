"""The `/personality` command."""

from core.agent.persona import personality_name
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.text import Phrase, lines, truncate_line
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.platforms.types import Role
from core.sessions import sessions

_NONE = ("none", "default", "neutral", "off")
MAX_SHOWN_CHARS = 80


@command("personality", role=Role.MEMBER, on=Surface.CHAT)
async def personality(ctx: CommandContext, name: Verbatim = "") -> Reply:
    """List the personalities, or set one for this session. `none` removes it."""
    known, db = ctx.profile.settings.personalities, ctx.services.db
    if not name:
        current = await db.write(lambda tx: personality_name(ctx.profile, ctx.chat.load_session(tx)))
        descriptions = {
            key: value if isinstance(value, str) else value.description or value.system_prompt
            for key, value in known.items()
        }
        rows = (
            f"{key}{' ✓' if key == current else ''} — {truncate_line(text, MAX_SHOWN_CHARS)}"
            for key, text in descriptions.items()
        )
        return Reply(
            lines(*rows) or Phrase("There are no personalities. Add some under `personalities` in config.yaml.")
        )
    chosen = next((key for key in known if normalize_name(key) == normalize_name(name)), None)
    if chosen is None and normalize_name(name) not in _NONE:
        raise UserError(
            "There is no personality {name}. /personality lists them.", name=truncate_line(name, MAX_SHOWN_CHARS)
        )
    await db.write(lambda tx: sessions.set_options(tx, ctx.chat.session(tx), personality=chosen or ""))
    return Reply(Phrase("Personality: {name}.", name=chosen) if chosen else Phrase("This session has no personality."))
