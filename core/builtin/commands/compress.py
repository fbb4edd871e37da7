"""Summarising a session now."""

import re
import sys
from functools import partial

from core.agent.compression.compressor import Compressor
from core.base.errors import UserError
from core.base.text import Phrase
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.models.messages import is_from_person
from core.models.model import Payer
from core.platforms.types import Role
from core.runs.run import SourceKind
from core.sessions import transcript

_HERE = re.compile(r"here(?:\s+(\d{1,6}))?", re.IGNORECASE)
_PREVIEW = re.compile(r"(?:^|\s)(?:--|—|–)preview\b")
TURNS_KEPT = 2


@command("compress", role=Role.MEMBER, on=Surface.CHAT, aliases=("compact",))
async def compress(ctx: CommandContext, topic: Verbatim = "") -> Reply:
    """Summarise this session now.

    Name a topic to focus the summary on it. `here N` keeps only the last N turns in full. `--preview` changes nothing.
    """
    from core.agent.compression.compressor import ContextSize
    from core.agent.compression.plan import CompressionTarget, plan_compression

    services, settings = ctx.services, ctx.services.profile.settings.compression
    session = await services.db.write(ctx.chat.session)
    lines = await services.db.read(partial(transcript.load_stored, session=session))
    topic, previews = _PREVIEW.subn("", topic)
    aim = CompressionTarget(sys.maxsize, settings.protect_first_n, settings.protect_last_n)
    if here := _HERE.fullmatch(topic := topic.strip()):
        starts = [index for index, line in enumerate(lines) if is_from_person(line.entry)]
        start = next(iter(starts[-max(int(here[1] or TURNS_KEPT), 1) :]), 0)
        aim, topic = CompressionTarget(sys.maxsize, 0, ContextSize.of(lines[start:]).messages), ""
    chosen, before = plan_compression(lines, aim), ContextSize.of(lines)
    if not chosen.middle:
        return Reply(Phrase("There is too little to summarise. /compress here 1 keeps only the last turn."))
    if previews:
        part = ContextSize.of(chosen.middle)
        return Reply(
            Phrase(
                "{count} of {messages} messages would be summarised: about {part} of {tokens} tokens.",
                count=part.messages,
                part=part.tokens,
                **vars(before),
            )
        )
    payer = Payer(ctx.caller.id, session, source=SourceKind.CHAT)
    try:
        after = await services.get(Compressor).apply_plan(services.profile, payer, session, lines, chosen, topic)
    except UserError as error:
        raise UserError("It could not be summarised. Nothing was lost. {cause}", cause=error.text) from None
    if after is None:
        raise UserError("The session changed while it was being summarised, so the summary was not used. Try again.")
    return Reply(
        Phrase(
            "Compressed from {messages} messages (about {tokens} tokens) to {left} (about {size}).",
            left=after.messages,
            size=after.tokens,
            **vars(before),
        )
    )
