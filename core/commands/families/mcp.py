"""List, add and test MCP servers."""

import re
from typing import TYPE_CHECKING, Annotated

from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.refusal import Misuse, Refusal
from core.text import Phrase, lines
from core.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from core.tools.mcp.servers import Server


@command("mcp", role=Role.ADMIN, aliases=("mcp list",))
async def list_servers(ctx: CommandContext) -> Reply:
    """List the MCP servers."""
    servers = ctx.services.profile.settings.mcp_servers
    # Arguments and addresses often hold keys, so they are not shown.
    kinds = {name: "stdio" if each.command else each.transport or "http" for name, each in servers.items()}
    data = [{"name": name, "transport": kinds[name], "enabled": each.enabled} for name, each in servers.items()]
    rows = (f"{'✓' if each.enabled else '✗'} {name} ({kinds[name]})" for name, each in servers.items())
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
    sse: Annotated[bool, Arg("use the older SSE transport")] = False,
) -> Reply:
    """Add an MCP server."""
    profile, words = ctx.services.profile, [*filter(None, [command]), *(program or ()), *(args or ())]
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise Misuse("A server's name is up to 64 letters, digits and hyphens.")
    if sum(map(bool, (program, command, url))) != 1:
        raise Misuse("Give one of: a command line after --, --command, or --url. Repeat --env for each variable.")
    if name in profile.settings.mcp_servers:
        raise Refusal("There is a server named {name} already.", name=name)
    fields = {"url": url, "headers": _pairs(header, ":"), "transport": sse and "sse"}
    server = {"command": words[0], "args": words[1:], "env": _pairs(env, "=")} if words else fields
    ctx.services.profiles.edit(
        profile.name, {("mcp_servers", name): {key: value for key, value in server.items() if value}}
    )
    return Reply(Phrase("Added {name}. Try it with: talaria mcp test {name}", name=name))


@command("mcp remove", role=Role.ADMIN)
async def remove(ctx: CommandContext, name: str) -> Reply:
    """Remove an MCP server."""
    ctx.services.profiles.edit(ctx.services.profile.name, {("mcp_servers", _known(ctx, name)): None})
    ctx.services.get(Toolbox).mcp.drop(ctx.services.profile)
    return Reply(Phrase("Removed {name}.", name=name))


@command("mcp test", role=Role.ADMIN)
async def try_servers(ctx: CommandContext, name: str = "") -> Reply:
    """Connect to one MCP server, or to all, and list the tools."""
    names = [_known(ctx, name)] if name else []
    return _report(await ctx.services.get(Toolbox).mcp.connect(ctx.services.profile, *names), with_tools=True)


@command("reload-mcp", role=Role.ADMIN, on=Surface.CHAT)
async def reload_mcp(ctx: CommandContext) -> Reply:
    """Reconnect to the MCP servers."""
    servers, profile = ctx.services.get(Toolbox).mcp, ctx.services.profile
    servers.drop(profile, everything=True)
    return _report(await servers.connect(profile), with_tools=False)


def _report(servers: "list[Server]", *, with_tools: bool) -> Reply:
    rows = [
        lines(
            f"✗ {each.name}: {each.trouble}"
            if each.trouble
            else Phrase("✓ {name}. Tools: {count}.", name=each.name, count=len(each.tools)),
            *(f"  {name}" for name in each.tools if with_tools),
        )
        for each in servers
    ]
    data = [{"name": each.name, "error": each.trouble or None, "tools": list(each.tools)} for each in servers]
    failed = any(each.trouble for each in servers)
    return Reply(lines(*rows) or Phrase("There are no MCP servers."), data, exit_code=int(failed))


def _known(ctx: CommandContext, name: str) -> str:
    if name not in ctx.services.profile.settings.mcp_servers:
        raise Refusal("There is no MCP server named {name}.", name=name)
    return name


def _pairs(items: list[str] | None, separator: str) -> dict[str, str]:
    pairs = [item.partition(separator) for item in items or ()]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise Misuse("Write each as NAME{separator}VALUE.", separator=separator)
    return {name.strip(): value.strip() for name, _, value in pairs}
