"""Sign in to MCP servers, and out of them."""

from functools import partial
from typing import Annotated
from urllib.parse import parse_qs

from core.base.errors import UsageError, UserError, admin_required_error
from core.base.text import Phrase, Text, bold, code, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, Verbatim, command
from core.delivery.outbox import Outbox
from core.platforms.audience import TEAM, Audience, AudienceKind
from core.platforms.types import Post, Role
from core.runs import questions
from core.sessions.admins import private_chat
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnection, McpConnections, load_sdk
from core.tools.mcp.sign_in_tool import wake_waiting_runs

ForRoom = Annotated[bool, Arg("for everyone in this room; admins only")]
ForTeam = Annotated[bool, Arg("for the whole team; admins only")]


@command("mcp login", role=Role.MEMBER, aliases=("mcp reauth",))
async def login(ctx: CommandContext, name: str = "", *, room: ForRoom = False, team: ForTeam = False) -> Reply:
    """Sign in to an MCP server, or list the sign-ins that apply here."""
    if not name:
        return await _list_sign_ins(ctx)
    return await _send_link(ctx, _connection(ctx, ctx.profile, name, _owner(ctx, room, team)))


@command("mcp connect", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def connect(ctx: CommandContext, question: str) -> Reply:
    """Sign in to the MCP server that the agent is waiting for."""
    await ctx.services.db.read(partial(questions.require_open, question_id=question))
    wait = await ctx.services.db.read(partial(sign_ins.get_wait, question=question))
    if wait is None or wait.person != ctx.caller.id:
        raise UserError("That question is for someone else to answer.")
    profile = ctx.services.profiles.get(wait.profile)
    return await _send_link(ctx, _connection(ctx, profile, wait.server, Audience.person(wait.person)))


@command("mcp finish", role=Role.MEMBER)
async def finish(ctx: CommandContext, address: Verbatim) -> Reply:
    """Finish a sign-in, with the address that the browser ended at."""
    db, address = ctx.services.db, address.strip("<>'\"` ")
    state = parse_qs(address.partition("?")[2].partition("#")[0]).get("state", [""])[0]
    link = await db.read(partial(sign_ins.get_link, state=state))
    if link is None:
        raise UserError("That address belongs to no sign-in in progress. Copy all of it, or ask for a new link.")
    owner = Audience.from_key(link.owner)
    if link.person != ctx.caller.id:
        # The code is for this caller's account, so the person who has the link must not be able to use it either.
        await db.write(partial(sign_ins.delete_link, state=state))
        raise UserError("That link was made for someone else, and is now void. Ask for your own with /mcp login.")
    if not (owner.is_person or ctx.caller.is_admin):
        raise admin_required_error()
    server = _connection(ctx, ctx.services.profiles.get(link.profile), link.server, owner)
    await load_sdk()
    from core.tools.mcp import oauth  # loads mcp

    await oauth.finish(server, ctx.caller.id, address)
    server.challenge = ""
    server.stop("it was disconnected")

    def record(tx: Tx) -> None:
        sign_ins.delete_link(tx, state)
        wake_waiting_runs(ctx.services, tx, server.sign_in)

    await db.write(record)
    return Reply(_describe(server.name, owner), {"name": server.name, "owner": owner.key})


@command("mcp logout", role=Role.MEMBER)
async def logout(ctx: CommandContext, name: str, *, room: ForRoom = False, team: ForTeam = False) -> Reply:
    """Sign out of an MCP server, and delete the tokens."""
    db, server = ctx.services.db, _connection(ctx, ctx.profile, name, _owner(ctx, room, team))
    await load_sdk()
    from core.tools.mcp import oauth  # loads mcp

    existed = await db.read(partial(sign_ins.exists, sign_in=server.sign_in))
    server.stop("it was disconnected")
    was_revoked = existed and await oauth.revoke(server)
    await db.write(partial(sign_ins.delete, sign_in=server.sign_in))
    await db.truncate_wal()
    if not existed:
        return Reply(_describe(name, None))
    if was_revoked:
        return Reply(Phrase("Signed out of {name}.", name=name))
    return Reply(Phrase("Signed out of {name}. It did not revoke the tokens, so also remove Talaria there.", name=name))


async def _send_link(ctx: CommandContext, server: McpConnection) -> Reply:
    """Give the caller a sign-in link, where nobody else sees it."""
    chat = None if ctx.in_private else await ctx.services.db.read(partial(private_chat, person=ctx.caller.id))
    if not (ctx.in_private or chat):
        raise UserError("I can send the link only in private. Write to me there, and then try this again.")
    await load_sdk()
    from core.tools.mcp import oauth  # loads mcp

    url = await oauth.start(server, ctx.caller.id)
    text = _instructions(ctx, server, url)
    if chat is None:
        return Reply(text, {"name": server.name, "url": url})
    await ctx.services.get(Outbox).send(chat, Post(text))
    return Reply(Phrase("I sent you the link in private."))


def _instructions(ctx: CommandContext, server: McpConnection, url: str) -> Text:
    if ctx.inbox_event and not server.settings.oauth.redirect_uri:
        last_step = Phrase("Copy that page's address and send it here.")
    else:
        line = "/mcp finish ADDRESS" if ctx.inbox_event else "talaria mcp finish 'ADDRESS'"
        last_step = Phrase("Copy that page's address and run {command}.", command=code(line))
    return lines(
        bold(Phrase("Sign in to {name}", name=server.name)),
        url,
        None if server.is_personal else Phrase("This sign-in is shared: others will act with your account."),
        Phrase("Afterwards your browser goes to a page that does not load."),
        last_step,
        Phrase("The link works for 30 minutes. Give neither address to anyone else."),
    )


async def _list_sign_ins(ctx: CommandContext) -> Reply:
    servers = {name: each.url for name, each in ctx.profile.settings.mcp_servers.items() if each.uses_oauth}
    owners = await ctx.services.db.read(
        lambda tx: {
            name: sign_ins.find_owner(tx, name, url, ctx.caller.id, ctx.audience) for name, url in servers.items()
        }
    )
    text = lines(*(_describe(name, owner) for name, owner in owners.items()))
    data = [{"name": name, "owner": owner.key if owner else None} for name, owner in owners.items()]
    return Reply(text or Phrase("No MCP server takes a sign-in."), data)


def _describe(name: str, owner: Audience | None) -> Text:
    if owner is None:
        return Phrase("{name}: not signed in.", name=name)
    return {
        AudienceKind.PERSON: Phrase("{name}: signed in as you.", name=name),
        AudienceKind.ROOM: Phrase("{name}: signed in for the room.", name=name),
        AudienceKind.TEAM: Phrase("{name}: signed in for the whole team.", name=name),
    }[owner.kind]


def _owner(ctx: CommandContext, room: bool, team: bool) -> Audience:
    if not (room or team):
        return Audience.person(ctx.caller.id)
    if not ctx.caller.is_admin:
        raise admin_required_error()
    if room and (team or ctx.audience.is_person):
        raise UsageError("Give --room in the room itself, and without --team.")
    return ctx.audience if room else TEAM


def _connection(ctx: CommandContext, profile: Profile, name: str, owner: Audience) -> McpConnection:
    settings = profile.settings.mcp_servers.get(name)
    if not (settings and settings.uses_oauth):
        raise UserError("There is no MCP server named {name} that takes a sign-in.", name=name)
    connections = ctx.services.get(McpConnections)
    connections.disconnect_stale(profile)
    return connections.get(profile, name, owner)
