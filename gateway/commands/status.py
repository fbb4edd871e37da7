"""A profile at a glance."""

from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.host import HostKind
from core.models.menu import label
from core.models.models import Models
from core.refusal import Refusal
from core.text import Phrase, Text, lines
from gateway import VERSION
from gateway.daemon import Daemon
from gateway.workload import workload


@command("status", role=Role.ADMIN, on=Surface.CLI)
async def overview(ctx: CommandContext) -> Reply:
    """Show the profile, its model, its gateway and the work in progress."""
    services, home = ctx.services, ctx.services.home
    model, platforms, homes = "", [], {}
    try:
        platforms = [name for name, section in services.profile.settings.platforms.items() if section.is_on]
        places = {name: services.profile.settings.platform(name).home_channel for name in platforms}
        homes = {name: place.name or place.chat_id for name, place in places.items() if place}
        model = label(services.get(Models).choose(services.profile).choice)
        about_model: Text = Phrase("Model: {model}", model=model)
    except Refusal as refusal:
        about_model = refusal.text
    gateway, dispatcher = Daemon(services).status(), Daemon(services, HostKind.DISPATCHER).status()
    work = await services.db.read(workload) if services.db.path.exists() else {}
    busy = ", ".join(f"{count} {queue}" for queue, count in work.items() if count)
    text = lines(
        Phrase("Talaria {version}, profile {name}, in {path}", version=VERSION, name=home.profile, path=str(home.path)),
        about_model,
        Phrase("Platforms: {names}", names=", ".join(platforms) or Phrase("none")),
        *(Phrase("Home channel on {platform}: {name}", platform=name, name=place) for name, place in homes.items()),
        gateway.text,
        None if dispatcher.exit_code else dispatcher.text,
        Phrase("In hand: {work}", work=busy or Phrase("nothing")),
    )
    data = {"version": VERSION, "profile": home.profile, "home": str(home.path), "model": model, "platforms": platforms}
    return Reply(text, data | {"gateway": gateway.data, "dispatcher": dispatcher.data, "work": work})
