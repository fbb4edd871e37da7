"""Show the connections to the platforms, and pause or resume one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.chat.connections import Connections
from core.chat.vocabulary import Caller, Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.refusal import Refusal
from core.text import Phrase, Text, code, lines

if TYPE_CHECKING:
    from core.chat.connections import Connection

_TROUBLES = {"connecting": Phrase("connecting"), "paused": Phrase("paused")}


def state_of(connection: Connection, reader: Caller) -> Text:
    """The cause of a trouble may name hosts and settings, so only admins get it."""
    if not connection.trouble:
        return Phrase("{platform}: connected", platform=connection.platform)
    if reader.is_admin:
        return connection.platform, ": ", _TROUBLES.get(connection.trouble, connection.trouble)
    return Phrase("{platform}: not connected", platform=connection.platform)


@command("platform list", role=Role.ADMIN, on=Surface.CHAT, aliases=("platform", "platforms"))
async def list_platforms(ctx: CommandContext) -> Reply:
    """Show each platform's connection status."""
    connections = _connections(ctx).values()
    data = {each.platform: each.trouble or "connected" for each in connections}
    return Reply(lines(*(state_of(each, ctx.caller) for each in connections)), data)


@command("platform pause", role=Role.ADMIN, on=Surface.CHAT)
async def pause(ctx: CommandContext, name: str) -> Reply:
    """Pause a platform until it is resumed or the gateway restarts."""
    connection = _named(ctx, name)
    if connection.platform == ctx.chat.to.platform:
        raise Refusal("Pause it from another platform: from here, you could not resume it.")
    await ctx.services.get(Connections).pause(connection)
    return Reply(Phrase("Paused {platform}.", platform=connection.platform))


@command("platform resume", role=Role.ADMIN, on=Surface.CHAT)
async def resume(ctx: CommandContext, name: str) -> Reply:
    """Resume a paused platform, or retry a failing connection now."""
    connection = _named(ctx, name)
    if not connection.trouble:
        return Reply(state_of(connection, ctx.caller))
    await ctx.services.get(Connections).pause(connection)
    ctx.services.get(Connections).listen(connection)
    return Reply(Phrase("Connecting to {platform}.", platform=connection.platform))


@command("sethome", role=Role.ADMIN, on=Surface.CHAT, aliases=("set-home",))
async def set_home(ctx: CommandContext) -> Reply:
    """Send cron results and notices to this chat."""
    services, to = ctx.services, ctx.chat.to
    if to.platform not in services.profile.settings.platforms:
        raise Refusal("This chat cannot be the home channel.")
    home = {"chat_id": to.chat} | ({"thread_id": to.thread} if to.thread else {})
    services.profiles.edit(services.profile.name, {("platforms", to.platform, "home_channel"): home})
    in_force = services.profile.settings.platform(to.platform).home_channel
    if not in_force or (in_force.chat_id, in_force.thread_id) != (to.chat, to.thread):
        raise Refusal(
            "It was saved, but {variable} in the gateway's environment overrides it.",
            variable=code(f"{to.platform.upper()}_HOME_CHANNEL"),
        )
    return Reply(Phrase("This chat is now the home channel."), home)


@command("update", role=Role.ADMIN)
async def update(ctx: CommandContext) -> Reply:
    """Show how to upgrade Talaria."""
    return Reply(
        Phrase(
            "Talaria cannot upgrade itself. On its host, upgrade {package} the way it was installed, then "
            "send {command}.",
            package=code("talaria-gateway"),
            command="/restart",
        )
    )


def _connections(ctx: CommandContext) -> dict[str, Connection]:
    if not ctx.services.host.is_gateway:
        raise Refusal(
            "A terminal chat connects to no platform. {command} shows the gateway's connections.",
            command=code("talaria gateway status"),
        )
    return ctx.services.get(Connections).by_platform


def _named(ctx: CommandContext, name: str) -> Connection:
    connections = _connections(ctx)
    if name.lower() not in connections:
        raise Refusal("{name} is not set up. The platforms are: {known}.", name=name, known=", ".join(connections))
    return connections[name.lower()]
