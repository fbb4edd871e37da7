"""Sign in to the web page, or out of it."""

from typing import Annotated

from core.base.errors import UserError
from core.base.text import Phrase, code, lines
from core.commands.command import Arg, CommandContext, Reply, command
from core.platforms.types import WEB, Role
from core.sessions import web_sign_ins
from gateway.web import links

Person = Annotated[str, Arg("in the terminal only: someone else, such as telegram:42 or web:ana", metavar="PERSON")]


@command("web link", role=Role.MEMBER, aliases=("web",))
async def link(ctx: CommandContext, person: Person = "") -> Reply:
    """Get a link that signs you in to the web page, once."""
    services = ctx.services
    if not services.profile.settings.platform(WEB).is_active or (ctx.inbox_event and WEB not in services.adapters):
        raise UserError(
            "The web page is off. An admin can turn it on with {command} and a restart.",
            command=code("talaria config set platforms.web.enabled true"),
        )
    if not ctx.in_private:
        raise UserError("Send this command in a private chat.")
    if ctx.inbox_event and ctx.chat.to.platform == WEB:  # or a stolen sign-in could renew itself for ever
        raise UserError("You are signed in here. For another browser, ask for a link where you got your first one.")
    url = await links.create(services, _whose(ctx, person), "" if person else ctx.caller.name)
    is_out_of_reach = ctx.inbox_event and not links.settings_of(services).public_url
    text = lines(
        links.describe(url),
        Phrase("It opens only on the gateway's own machine, or through a tunnel.") if is_out_of_reach else None,
    )
    return Reply(text, {"url": url})


@command("web sign-out", role=Role.MEMBER)
async def sign_out(ctx: CommandContext, person: Person = "") -> Reply:
    """Sign out of the web page in every browser, and cancel your unused links."""
    whose = _whose(ctx, person)
    await ctx.services.db.write(lambda tx: web_sign_ins.delete_for_person(tx, whose))
    return Reply(Phrase("Signed out of the web page in every browser."), {"person": whose})


def _whose(ctx: CommandContext, person: str) -> str:
    if person and ctx.inbox_event:
        raise UserError("Only the terminal can do that for someone else.")
    return person or ctx.caller.id
