"""The gateway's life cycle."""

from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, command


@command("gateway run", role=Role.ADMIN, on=Surface.CLI)
async def run(ctx: CommandContext) -> Reply:
    """Run the gateway in the foreground."""
    from gateway.running import run_gateway
    from gateway.service import run_service

    return Reply(exit_code=await run_service(ctx.services, lambda: run_gateway(ctx.services)))
