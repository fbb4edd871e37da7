"""Choosing a session's personality."""

from core.chat import sessions
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.commands.words import name_of
from core.refusal import Refusal
from core.text import Phrase, excerpt, lines

_NONE = ("none", "default", "neutral", "off")
LONGEST_SHOWN = 80


@command("personality", role=Role.MEMBER, on=Surface.CHAT)
async def personality(ctx: CommandContext, name: Verbatim = "") -> Reply:
    """List the personalities, or set one for this session. `none` removes it."""
    known, db = ctx.services.profile.settings.personalities, ctx.services.db
    if not name:
        current = await db.write(lambda tx: sessions.get(tx, ctx.chat.session(tx)).options.get("personality"))
        about = {
            key: each if isinstance(each, str) else each.description or each.system_prompt
            for key, each in known.items()
        }
        rows = (f"{key}{' ✓' * (key == current)} — {excerpt(text, LONGEST_SHOWN)}" for key, text in about.items())
        return Reply(
            lines(*rows) or Phrase("There are no personalities. Add some under `personalities` in config.yaml.")
        )
    chosen = next((key for key in known if name_of(key) == name_of(name)), None)
    if chosen is None and name_of(name) not in _NONE:
        raise Refusal("There is no personality {name}. /personality lists them.", name=name[:LONGEST_SHOWN])
    await db.write(lambda tx: sessions.set_options(tx, ctx.chat.session(tx), personality=chosen))
    return Reply(Phrase("Personality: {name}.", name=chosen) if chosen else Phrase("This session has no personality."))
