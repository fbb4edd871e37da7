"""`talaria dashboard`: serve the web page."""

from typing import Annotated

from core.base.errors import UsageError
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role


@command("dashboard", role=Role.ADMIN, on=Surface.CLI)
async def dashboard(
    ctx: CommandContext,
    *,
    port: Annotated[int, Arg("on 127.0.0.1; 0 takes any free one")] = 9119,
    no_open: Annotated[bool, Arg("ignored: no browser is opened")] = False,
) -> Reply:
    """Serve the board, spending and the gateway's health as a web page."""
    from gateway.web.dashboard import Dashboard  # loads pydantic

    if not 0 <= port <= 65535:
        raise UsageError("A port is a number from 0 to 65535.")
    await Dashboard(ctx.services).serve(port, ctx.show)
    return Reply()
