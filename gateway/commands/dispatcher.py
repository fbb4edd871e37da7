"""Run the board's dispatcher as a separate process."""

from typing import Annotated

from core.base.host import HostKind
from core.base.text import Phrase
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from gateway.service.daemon import Daemon, Force, RunAsUser, System

_IN_GATEWAY = Reply(Phrase("The gateway is running and dispatches already."), {"running": True, "in_gateway": True})


@command("dispatcher start", role=Role.ADMIN, on=Surface.CLI)
async def start(ctx: CommandContext, *, daemon: Annotated[bool, Arg("in the background")] = False) -> Reply:
    """Start a dispatcher, unless the gateway is one already."""
    if _gateway_dispatches(ctx):
        return _IN_GATEWAY
    if daemon:
        return await Daemon(ctx.services, HostKind.DISPATCHER).start()
    from gateway.service.dispatcher_process import run_dispatcher  # loads pydantic

    return Reply(exit_code=await run_dispatcher(ctx.services))


@command("dispatcher stop", role=Role.ADMIN, on=Surface.CLI)
async def stop(ctx: CommandContext) -> Reply:
    """Stop the dispatcher. Cards that do not finish in 20 seconds go back to the queue."""
    return await Daemon(ctx.services, HostKind.DISPATCHER).stop()


@command("dispatcher restart", role=Role.ADMIN, on=Surface.CLI)
async def restart(ctx: CommandContext) -> Reply:
    """Restart the dispatcher, unless its settings are invalid."""
    return await Daemon(ctx.services, HostKind.DISPATCHER).restart()


@command("dispatcher status", role=Role.ADMIN, on=Surface.CLI)
async def status(ctx: CommandContext) -> Reply:
    """Show whether this profile dispatches, on its own or in the gateway. Exits 1 if not."""
    daemon = Daemon(ctx.services, HostKind.DISPATCHER)
    if not daemon.running and _gateway_dispatches(ctx):
        return _IN_GATEWAY
    return daemon.status()


@command("dispatcher install", role=Role.ADMIN, on=Surface.CLI)
async def install(
    ctx: CommandContext, *, system: System = False, run_as_user: RunAsUser = "", force: Force = False
) -> Reply:
    """Install the dispatcher as a systemd service, and start it."""
    return await Daemon(ctx.services, HostKind.DISPATCHER).install(system, run_as_user, force)


@command("dispatcher uninstall", role=Role.ADMIN, on=Surface.CLI)
async def uninstall(ctx: CommandContext) -> Reply:
    """Stop the dispatcher's systemd service and remove it."""
    return await Daemon(ctx.services, HostKind.DISPATCHER).uninstall()


def _gateway_dispatches(ctx: CommandContext) -> bool:
    return bool(Daemon(ctx.services).running) and ctx.services.profile.settings.kanban.dispatch_in_gateway
