"""Control the gateway and show its status."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Annotated

from core.base.lifetime import RESTART_EXIT_CODE
from core.base.text import Phrase, bold, lines
from core.chat import restarts
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.delivery.outbox import Outbox
from core.platforms.types import WEB, Post, Role
from core.storage.sqlite import Tx
from gateway.service.daemon import Daemon, Force, RunAsUser, System


@command("gateway run", role=Role.ADMIN, on=Surface.CLI)
async def run(
    ctx: CommandContext, *, replace: Annotated[bool, Arg("stop the gateway that is running, and take over")] = False
) -> Reply:
    """Run the gateway in the foreground."""
    with ThreadPoolExecutor(1) as thread:
        # Importing aiohttp reads the system's certificates without holding the GIL, so the other imports can go on.
        thread.submit(import_module, "aiohttp")
        from gateway.service.gateway_process import run_gateway  # loads pydantic
        from gateway.service.lifecycle import run_service  # loads pydantic

    async def work() -> None:
        if WEB in ctx.services.adapters:
            from gateway.web.gateway_page import attach_page  # loads aiohttp

            attach_page(ctx.services, ctx.show)
        await run_gateway(ctx.services)

    if replace and (daemon := Daemon(ctx.services)).running:
        daemon.check_settings()
        await daemon.stop()
    return Reply(exit_code=await run_service(ctx.services, work))


@command("gateway start", role=Role.ADMIN, on=Surface.CLI)
async def start(ctx: CommandContext, *, daemon: Annotated[bool, Arg("has no effect")] = False) -> Reply:
    """Start the gateway in the background: the installed service, else a detached process."""
    return await Daemon(ctx.services).start()


@command("gateway stop", role=Role.ADMIN, on=Surface.CLI)
async def stop(ctx: CommandContext) -> Reply:
    """Stop the gateway. Turns get 20 seconds to finish, and the rest resume at the next start."""
    return await Daemon(ctx.services).stop()


@command("gateway restart", role=Role.ADMIN, aliases=("restart",))
async def restart(ctx: CommandContext) -> Reply:
    """Restart the gateway, unless its settings are invalid."""
    services = ctx.services
    if not ctx.inbox_event or not services.host.is_gateway:
        return await Daemon(services).restart()
    Daemon(services).check_settings()

    def record_request(tx: Tx) -> None:
        if services.profile.settings.platform(ctx.chat.to.platform).gateway_restart_notification:
            restarts.add(tx, ctx.chat.to)
        services.get(Outbox).put(tx, ctx.chat.to, Post(Phrase("Restarting…")))
        ctx.chat.mark_done(tx)

    await services.db.write(record_request)
    services.lifetime.stop(RESTART_EXIT_CODE)
    return Reply()


@command("gateway reload", role=Role.ADMIN, on=Surface.CLI)
async def reload(ctx: CommandContext) -> Reply:
    """Reload the gateway's settings now, rather than at the next message."""
    return Daemon(ctx.services).reload()


@command("gateway status", role=Role.ADMIN)
async def status(ctx: CommandContext) -> Reply:
    """Show whether the gateway is running and connected to each platform. Exits 1 if it is down."""
    return Daemon(ctx.services).status()


@command("gateway list", role=Role.ADMIN, on=Surface.CLI)
async def list_gateways(ctx: CommandContext) -> Reply:
    """Show the gateway of every profile."""
    statuses = {name: Daemon(ctx.services, profile=name).status() for name in ctx.services.home.profiles()}
    text = lines(*((bold(name), ": ", reply.text) for name, reply in statuses.items()))
    return Reply(text, [reply.data for reply in statuses.values()])


@command("gateway install", role=Role.ADMIN, on=Surface.CLI)
async def install(
    ctx: CommandContext, *, system: System = False, run_as_user: RunAsUser = "", force: Force = False
) -> Reply:
    """Install the gateway as a systemd service, and start it."""
    return await Daemon(ctx.services).install(system, run_as_user, force)


@command("gateway uninstall", role=Role.ADMIN, on=Surface.CLI)
async def uninstall(ctx: CommandContext, *, system: Annotated[bool, Arg("has no effect")] = False) -> Reply:
    """Stop the systemd service and remove it."""
    return await Daemon(ctx.services).uninstall()
