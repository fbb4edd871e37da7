"""List, add and test MCP servers."""

import re
from typing import Annotated, Literal

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnection, McpConnections


@command("mcp", role=Role.ADMIN, aliases=("mcp list",))
async def list_servers(ctx: CommandContext) -> Reply:
    """List the MCP servers."""
    servers = ctx.services.profile.settings.mcp_servers
    # Arguments and addresses often hold keys, so they are not shown.
    kinds = {name: "stdio" if server.command else server.transport or "http" for name, server in servers.items()}
    data = [{"name": name, "transport": kinds[name], "enabled": server.enabled} for name, server in servers.items()]
    rows = (f"{'✓' if server.enabled else '✗'} {name} ({kinds[name]})" for name, server in servers.items())
    return Reply(lines(*rows) or Phrase("There are no MCP servers."), data)


@command("mcp add", role=Role.ADMIN, on=Surface.CLI)
async def add(
    ctx: CommandContext,
    name: str,
    program: Annotated[list[str] | None, Arg("a stdio server's command line, after --")] = None,
    *,
    command: Annotated[str, Arg("the program, without arguments")] = "",
    args: Annotated[list[str] | None, Arg("its arguments", many=True)] = None,
    env: Annotated[list[str] | None, Arg("write a secret as '${NAME}'", metavar="NAME=VALUE")] = None,
    url: Annotated[str, Arg("an HTTP server's address")] = "",
    header: Annotated[list[str] | None, Arg(metavar="'NAME: VALUE'")] = None,
    auth: Annotated[Literal["oauth"] | None, Arg("each person signs in as themselves")] = None,
    sse: Annotated[bool, Arg("use the older SSE transport")] = False,
) -> Reply:
    """Add an MCP server."""
    profile = ctx.services.profile
    words = [command] if command else []
    words += [*(program or ()), *(args or ())]
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise UsageError("A server's name is up to 64 letters, digits and hyphens.")
    if sum(map(bool, (program, command, url))) != 1:
        raise UsageError("Give one of: a command line after --, --command, or --url. Repeat --env for each variable.")
    if name in profile.settings.mcp_servers:
        raise UserError("There is a server named {name} already.", name=name)
    if auth and not url:
        raise UsageError("--auth needs --url.")
    fields = {"url": url, "auth": auth, "headers": _parse_pairs(header, ":"), "transport": "sse" if sse else None}
    server = {"command": words[0], "args": words[1:], "env": _parse_pairs(env, "=")} if words else fields
    ctx.services.profiles.edit(
        profile.name, {("mcp_servers", name): {key: value for key, value in server.items() if value}}
    )
    if auth:
        return Reply(Phrase("Added {name}. Each person signs in with: /mcp login {name}", name=name))
    return Reply(Phrase("Added {name}. Try it with: talaria mcp test {name}", name=name))


@command("mcp remove", role=Role.ADMIN)
async def remove(ctx: CommandContext, name: str) -> Reply:
    """Remove an MCP server."""
    settings = ctx.services.profile.settings.mcp_servers[_require_server(ctx, name)]
    ctx.services.profiles.edit(ctx.services.profile.name, {("mcp_servers", name): None})
    ctx.services.get(McpConnections).disconnect_stale(ctx.services.profile)
    if settings.uses_oauth:
        await ctx.services.db.write(lambda tx: sign_ins.delete_for_server(tx, name, settings.url))
    return Reply(Phrase("Removed {name}.", name=name))


@command("mcp test", role=Role.ADMIN)
async def try_servers(ctx: CommandContext, name: str = "") -> Reply:
    """Connect to one MCP server, or to all, and list the tools."""
    names = [_require_server(ctx, name)] if name else []
    servers = await ctx.services.get(McpConnections).connect(ctx.services.profile, ctx.caller.id, ctx.audience, *names)
    return _report(servers, with_tools=True)


@command("reload-mcp", role=Role.ADMIN, on=Surface.CHAT)
async def reload_mcp(ctx: CommandContext) -> Reply:
    """Reconnect to the MCP servers."""
    servers, profile = ctx.services.get(McpConnections), ctx.services.profile
    servers.disconnect_stale(profile, everything=True)
    return _report(await servers.connect(profile, ctx.caller.id, ctx.audience), with_tools=False)


def _report(servers: list[McpConnection], *, with_tools: bool) -> Reply:
    rows = [
        lines(
            f"✗ {server.name}: {server.error}"
            if server.error
            else Phrase("✓ {name}. Tools: {count}.", name=server.name, count=len(server.tools)),
            *(f"  {name}" for name in server.tools if with_tools),
        )
        for server in servers
    ]
    data = [{"name": server.name, "error": server.error or None, "tools": list(server.tools)} for server in servers]
    failed = any(server.error for server in servers)
    return Reply(lines(*rows) or Phrase("There are no MCP servers."), data, exit_code=int(failed))


def _require_server(ctx: CommandContext, name: str) -> str:
    if name not in ctx.services.profile.settings.mcp_servers:
        raise UserError("There is no MCP server named {name}.", name=name)
    return name


def _parse_pairs(items: list[str] | None, separator: str) -> dict[str, str]:
    pairs = [item.partition(separator) for item in items or ()]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise UsageError("Write each as NAME{separator}VALUE.", separator=separator)
    return {name.strip(): value.strip() for name, _, value in pairs}
