"""List, install and remove skills."""

import asyncio
from functools import partial

from core.agent import skill_install
from core.agent.skills import SkillLibrary
from core.base.errors import UserError
from core.base.text import Phrase, lines
from core.commands.command import CommandContext, Reply, Surface, command
from core.commands.listing import more_in_private
from core.platforms.audience import Audience
from core.platforms.types import Role


@command("skills", role=Role.MEMBER, aliases=("skills list",))
async def list_skills(ctx: CommandContext) -> Reply:
    """List the skills."""
    library, profile = ctx.services.get(SkillLibrary), ctx.profile
    platform = ctx.inbox_event.to.platform if ctx.inbox_event else "cli"
    skills = (await library.available(profile, ctx.audience, platform)).values()
    in_private = (await library.available(profile, Audience.person(ctx.caller.id), platform)).values()
    scanned = await library.scan(profile, ctx.audience)
    errors = [result.text for result in scanned if isinstance(result, UserError) and ctx.caller.is_admin]
    listed = lines(*(f"/{skill.name} — {skill.description}" for skill in skills)) or Phrase("There are no skills.")
    return Reply(
        lines(listed, more_in_private(ctx, len({*in_private} - {*skills}))),
        [{"name": skill.name, "description": skill.description} for skill in skills],
        warnings=tuple(errors),
    )


@command("skills install", role=Role.ADMIN, on=Surface.CLI)
async def install(ctx: CommandContext, source: str, *, force: bool = False) -> Reply:
    """Install a skill from its folder, or from the path or URL of a SKILL.md. --force replaces one of that name."""
    skill = await skill_install.install(ctx.services, source, force=force)
    return Reply(Phrase("Installed {name}.", name=skill.name), {"name": skill.name, "folder": str(skill.folder)})


@command("skills uninstall", role=Role.ADMIN)
async def uninstall(ctx: CommandContext, name: str) -> Reply:
    """Delete one of this profile's own skills."""
    found = await ctx.services.get(SkillLibrary).find_editable(ctx.profile, ctx.audience.readable, name)
    if not found:
        raise UserError("{name} is not one of this profile's own skills. `skills.disabled` hides others.", name=name)
    skill, _ = found
    await asyncio.to_thread(skill.delete)
    return Reply(Phrase("Removed {name}.", name=skill.name))


@command("reload-skills", role=Role.MEMBER, on=Surface.CHAT)
async def reload_skills(ctx: CommandContext) -> Reply:
    """Reload skills, memories and project files in this session."""
    from core.agent import prompt_context  # loads pydantic

    session = await ctx.services.db.write(ctx.chat.session)
    await ctx.services.db.write(partial(prompt_context.invalidate, session=session))
    count = len(await ctx.services.get(SkillLibrary).available(ctx.profile, ctx.audience, ctx.chat.to.platform))
    return Reply(Phrase("Reloaded. Skills: {count}.", count=count))
