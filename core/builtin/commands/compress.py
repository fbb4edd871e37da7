"""The `/compress` command, which summarises a session on request."""

import re
import sys
from dataclasses import replace
from functools import partial

from core.agent.compression.compressor import Compressor, ContextSize
from core.agent.compression.plan import CompressionTarget, plan_compression
from core.base.errors import UserError
from core.base.text import Phrase
from core.commands.command import CommandContext, Reply, Surface, Verbatim, command
from core.models.messages import is_from_person
from core.platforms.types import Role
from core.sessions import transcript

_HERE = re.compile(r"here(?:\s+(\d{1,6}))?", re.IGNORECASE)
_PREVIEW = re.compile(r"(?:^|\s)(?:--|—|–)preview\b")
TURNS_KEPT = 2


@command("compress", role=Role.MEMBER, on=Surface.CHAT, aliases=("compact",))
async def compress(ctx: CommandContext, topic: Verbatim = "") -> Reply:
    """Summarise this session now.

    Name a topic to focus the summary on it. `here N` keeps only the last N turns in full. `--preview` changes nothing.
    """

    services, settings = ctx.services, ctx.profile.settings.compression
    session = await services.db.write(ctx.chat.session)
    entries = await services.db.read(partial(transcript.load_stored, session=session))
    topic, previews = _PREVIEW.subn("", topic)
    target = CompressionTarget(sys.maxsize, settings.protect_first_n, settings.protect_last_n)
    topic = topic.strip()
    if here := _HERE.fullmatch(topic):
        turns_kept = max(int(here[1] or TURNS_KEPT), 1)
        starts = [index for index, stored in enumerate(entries) if is_from_person(stored.entry)]
        kept_starts = starts[-turns_kept:]
        start = kept_starts[0] if kept_starts else 0
        target, topic = CompressionTarget(sys.maxsize, 0, ContextSize.of(entries[start:]).messages), ""
    plan, before = plan_compression(entries, target), ContextSize.of(entries)
    if not plan.middle:
        return Reply(Phrase("There is too little to summarise. /compress here 1 keeps only the last turn."))
    if previews:
        part = ContextSize.of(plan.middle)
        return Reply(
            Phrase(
                "{count} of {messages} messages would be summarised: about {part} of {tokens} tokens.",
                count=part.messages,
                part=part.tokens,
                **vars(before),
            )
        )
    payer = replace(ctx.chat.payer, session=session)
    try:
        after = await services.get(Compressor).apply_plan(ctx.profile, payer, session, entries, plan, topic)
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
