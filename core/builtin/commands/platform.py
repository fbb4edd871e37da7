"""Show the connections to the platforms, and pause or resume one."""

from __future__ import annotations

from core.base.errors import UserError
from core.base.text import Phrase, Text, code, lines
from core.chat.connections import Connection, Connections
from core.commands.command import CommandContext, Reply, Surface, command
from core.platforms.types import Caller, Role

_STATUS_LABELS = {"connecting": Phrase("connecting"), "paused": Phrase("paused")}


def format_connection(connection: Connection, reader: Caller) -> Text:
    """Describe a connection's status. Only admins see the cause of a problem, which may name hosts and settings."""
    if not connection.problem:
        return Phrase("{platform}: connected", platform=connection.platform)
    if reader.is_admin:
        return connection.platform, ": ", _STATUS_LABELS.get(connection.problem, connection.problem)
    return Phrase("{platform}: not connected", platform=connection.platform)


@command("platform list", role=Role.ADMIN, on=Surface.CHAT, aliases=("platform", "platforms"))
async def list_platforms(ctx: CommandContext) -> Reply:
    """Show each platform's connection status."""
    connections = _connections(ctx).values()
    data = {connection.platform: connection.problem or "connected" for connection in connections}
    return Reply(lines(*(format_connection(connection, ctx.caller) for connection in connections)), data)


@command("platform pause", role=Role.ADMIN, on=Surface.CHAT)
async def pause(ctx: CommandContext, name: str) -> Reply:
    """Pause a platform until it is resumed or the gateway restarts."""
    connection = _require_connection(ctx, name)
    if connection.platform == ctx.chat.to.platform:
        raise UserError("Pause it from another platform: from here, you could not resume it.")
    await ctx.services.get(Connections).pause(connection)
    return Reply(Phrase("Paused {platform}.", platform=connection.platform))


@command("platform resume", role=Role.ADMIN, on=Surface.CHAT)
async def resume(ctx: CommandContext, name: str) -> Reply:
    """Resume a paused platform, or retry a failing connection now."""
    connection = _require_connection(ctx, name)
    if not connection.problem:
        return Reply(format_connection(connection, ctx.caller))
    await ctx.services.get(Connections).pause(connection)
    ctx.services.get(Connections).listen(connection)
    return Reply(Phrase("Connecting to {platform}.", platform=connection.platform))


@command("sethome", role=Role.ADMIN, on=Surface.CHAT, aliases=("set-home",))
async def set_home(ctx: CommandContext) -> Reply:
    """Send cron results and notices to this chat."""
    services, to = ctx.services, ctx.chat.to
    if to.platform not in services.profile.settings.platforms:
        raise UserError("This chat cannot be the home channel.")
    home = {"chat_id": to.chat} | ({"thread_id": to.thread} if to.thread else {})
    services.profiles.edit(services.profile.name, {("platforms", to.platform, "home_channel"): home})
    effective = services.profile.settings.platform(to.platform).home_channel
    if not effective or (effective.chat_id, effective.thread_id) != (to.chat, to.thread):
        raise UserError(
            "It was saved, but {variable} in the gateway's environment overrides it.",
            variable=code(f"{to.platform.upper()}_HOME_CHANNEL"),
        )
    return Reply(Phrase("This chat is now the home channel."), home)


@command("update", role=Role.ADMIN)
async def update(ctx: CommandContext) -> Reply:
    """Show how to upgrade Talaria."""
    return Reply(
        Phrase(
            "Talaria cannot upgrade itself. On its host, run {upgrade} in its source folder, then send {command}.",
            upgrade=code("talaria backup && git pull && pipx install --force ."),
            command="/restart",
        )
    )


def _connections(ctx: CommandContext) -> dict[str, Connection]:
    if not ctx.services.host.is_gateway:
        raise UserError(
            "A terminal chat connects to no platform. {command} shows the gateway's connections.",
            command=code("talaria gateway status"),
        )
    return ctx.services.get(Connections).by_platform


def _require_connection(ctx: CommandContext, name: str) -> Connection:
    connections = _connections(ctx)
    if name.lower() not in connections:
        raise UserError("{name} is not set up. The platforms are: {known}.", name=name, known=", ".join(connections))
    return connections[name.lower()]
