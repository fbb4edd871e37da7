"""List, install and remove skills."""

import asyncio
from functools import partial

from core.agent.skills import Skills
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.refusal import Refusal
from core.text import Phrase, lines


@command("skills", role=Role.MEMBER, aliases=("skills list",))
async def list_skills(ctx: CommandContext) -> Reply:
    """List the skills."""
    library, profile = ctx.services.get(Skills), ctx.services.profile
    skills = (await library.available(profile, ctx.visit.to.platform if ctx.visit else "cli")).values()
    faults = [each.text for each in await library.scan(profile) if isinstance(each, Refusal) and ctx.caller.is_admin]
    return Reply(
        lines(*(f"/{skill.name} — {skill.description}" for skill in skills)) or Phrase("There are no skills."),
        [{"name": skill.name, "description": skill.description} for skill in skills],
        warnings=tuple(faults),
    )


@command("skills install", role=Role.ADMIN, on=Surface.CLI)
async def install(ctx: CommandContext, source: str, *, force: bool = False) -> Reply:
    """Install a skill from its folder, or from the path or URL of a SKILL.md. --force replaces one of that name."""
    from core.agent import skill_installing

    skill = await skill_installing.install(ctx.services, source, force=force)
    return Reply(Phrase("Installed {name}.", name=skill.name), {"name": skill.name, "folder": str(skill.folder)})


@command("skills uninstall", role=Role.ADMIN)
async def uninstall(ctx: CommandContext, name: str) -> Reply:
    """Delete one of this profile's own skills."""
    if not (skill := await ctx.services.get(Skills).own(ctx.services.profile, name)):
        raise Refusal("{name} is not one of this profile's own skills. `skills.disabled` hides others.", name=name)
    await asyncio.to_thread(skill.delete)
    return Reply(Phrase("Removed {name}.", name=skill.name))


@command("reload-skills", role=Role.MEMBER, on=Surface.CHAT)
async def reload_skills(ctx: CommandContext) -> Reply:
    """Reload skills, memories and project files in this session."""
    from core.agent import background

    session = await ctx.services.db.write(ctx.chat.session)
    await ctx.services.db.write(partial(background.renew, session=session))
    count = len(await ctx.services.get(Skills).available(ctx.services.profile, ctx.chat.to.platform))
    return Reply(Phrase("Reloaded. Skills: {count}.", count=count))
