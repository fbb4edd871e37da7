"""Share a note, a skill, a file or a card with a room or the team."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from core.agent import prompt_context
from core.approvals import audit
from core.base.errors import UsageError, UserError
from core.base.text import Phrase, code, lines
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, command
from core.platforms.audience import TEAM, Audience, AudienceKind, describe
from core.platforms.types import Address, Button, ButtonStyle, Role
from core.sharing import pending, shares
from core.sharing.pending import ShareKind, ShareRequest

Recipient = Annotated[str, Arg("team, or a room such as slack:C042", metavar="WHOM")]


@command("share", role=Role.MEMBER)
async def share(ctx: CommandContext, kind: ShareKind, name: RestOfLine = "", *, to: Recipient = "team") -> Reply:
    """Show what would be shared, and with whom. Nothing moves until you confirm."""
    if not name and kind not in ("note", "fact"):
        raise UsageError("Say which one to share.")
    request = ShareRequest(kind, name, _parse_recipient(ctx, to))
    found = await shares.prepare(ctx, request)
    number = await ctx.services.db.write(lambda tx: pending.add(tx, ctx.caller.id, ctx.audience, request, found.digest))
    confirmation = f"{'/' if ctx.inbox_event else 'talaria '}share confirm {number}"
    text = lines(
        Phrase("Share this with {whom}?", whom=describe(request.to)),
        found.preview,
        Phrase("To confirm: {command}", command=code(confirmation)),
    )
    button = Button(Phrase("Share"), f"/share confirm {number}", ButtonStyle.GOOD)
    return Reply(text, {"id": number, "to": request.to.key}, buttons=((button,),))


@command("share confirm", role=Role.MEMBER)
async def confirm(ctx: CommandContext, number: int) -> Reply:
    """Share what you were just shown."""
    db = ctx.services.db
    if not (waiting := await db.write(lambda tx: pending.pop(tx, number, ctx.caller.id, ctx.audience))):
        raise UserError("You have nothing waiting to be shared under that number here.")
    request, digest = waiting
    found = await shares.prepare(ctx, request)
    if found.digest != digest:
        raise UserError("It has changed since you saw it, so nothing was shared. Ask again.")
    await db.write(partial(audit.record_crossing, by=ctx.caller, what=found.label, source=ctx.audience, to=request.to))
    await found.move()
    await db.write(prompt_context.invalidate)
    text = lines(Phrase("Shared with {whom}.", whom=describe(request.to)), found.preview)
    return Reply(text, {"to": request.to.key}, in_place=True)


def _parse_recipient(ctx: CommandContext, typed: str) -> Audience:
    if typed.lower() == TEAM.key:
        return TEAM
    at = Address.parse(typed.removeprefix(f"{AudienceKind.ROOM}:"))
    if not at.chat or at.platform not in ctx.services.profile.settings.platforms:
        raise UsageError("Share with `team`, or with a room's id, which /room shows there.")
    return Audience.room(replace(at, private_thread=bool(at.thread)))
