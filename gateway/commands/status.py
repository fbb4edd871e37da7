"""`talaria status`: summarize one profile."""

from core.base.errors import UserError
from core.base.host import HostKind
from core.base.text import Phrase, Text, lines
from core.commands.command import CommandContext, Reply, Surface, command
from core.models.choices import choice_label
from core.models.factory import ModelFactory
from core.platforms.types import Role
from gateway import VERSION
from gateway.service.daemon import Daemon
from gateway.service.queue_depths import queue_depths


@command("status", role=Role.ADMIN, on=Surface.CLI)
async def overview(ctx: CommandContext) -> Reply:
    """Show the profile, its model, its gateway and the work in progress."""
    services, home = ctx.services, ctx.services.home
    model, platforms, home_channels = "", [], {}
    try:
        platforms = [name for name, section in services.profile.settings.platforms.items() if section.is_active]
        channels = {name: services.profile.settings.platform(name).home_channel for name in platforms}
        home_channels = {name: channel.name or channel.chat_id for name, channel in channels.items() if channel}
        model = choice_label(services.get(ModelFactory).choose(services.profile).choice)
        about_model: Text = Phrase("Model: {model}", model=model)
    except UserError as error:
        about_model = error.text
    gateway, dispatcher = Daemon(services).status(), Daemon(services, HostKind.DISPATCHER).status()
    depths = await services.db.read(queue_depths) if services.db.path.exists() else {}
    busy = ", ".join(f"{count} {queue}" for queue, count in depths.items() if count)
    text = lines(
        Phrase("Talaria {version}, profile {name}, in {path}", version=VERSION, name=home.profile, path=str(home.path)),
        about_model,
        Phrase("Platforms: {names}", names=", ".join(platforms) or Phrase("none")),
        *(
            Phrase("Home channel on {platform}: {name}", platform=name, name=channel)
            for name, channel in home_channels.items()
        ),
        gateway.text,
        None if dispatcher.exit_code else dispatcher.text,
        Phrase("Work in progress: {work}", work=busy or Phrase("none")),
    )
    data = {"version": VERSION, "profile": home.profile, "home": str(home.path), "model": model, "platforms": platforms}
    return Reply(text, data | {"gateway": gateway.data, "dispatcher": dispatcher.data, "work": depths})
