"""List, install and remove skills."""

import asyncio
from collections.abc import Iterator
from functools import partial

from core.agent import skill_install
from core.agent.skills import Skill, SkillLibrary
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.secrets import is_secret_name
from core.base.text import Phrase, Text, block, code, lines
from core.commands.command import CommandContext, Reply, Surface, command
from core.commands.listing import more_in_private
from core.commands.registry import Commands
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Role
from core.settings.profiles import Profile
from core.terminals.workspaces import skills_folder


@command("skills", role=Role.MEMBER, aliases=("skills list",))
async def list_skills(ctx: CommandContext) -> Reply:
    """List the skills."""
    library, profile = ctx.services.get(SkillLibrary), ctx.profile
    platform = ctx.inbox_event.to.platform if ctx.inbox_event else "cli"
    skills = (await library.available(profile, ctx.audience, platform)).values()
    in_private = (await library.available(profile, Audience.person(ctx.caller.id), platform)).values()
    scanned = await library.scan(profile, ctx.audience)
    errors = [result.text for result in scanned if isinstance(result, UserError) and ctx.caller.is_admin]
    hidden = [
        Phrase("/{name} is a built-in command, so it does not load that skill. Rename the skill.", name=skill.name)
        for skill in skills
        if ctx.caller.is_admin and ctx.services.get(Commands).has_command(normalize_name(skill.name))
    ]
    listed = lines(*(f"/{skill.name} — {skill.description}" for skill in skills)) or Phrase("There are no skills.")
    return Reply(
        lines(listed, more_in_private(ctx, len({*in_private} - {*skills}))),
        [{"name": skill.name, "description": skill.description} for skill in skills],
        warnings=(*errors, *hidden),
    )


@command("skills install", role=Role.ADMIN, on=Surface.CLI)
async def install(ctx: CommandContext, source: str, path: str = "", *, ref: str = "", force: bool = False) -> Reply:
    """Install a skill from a git repository and a path in it, from a folder, or from the path or URL of a SKILL.md."""
    installed = await skill_install.install(ctx.services, source, path, ref, force=force)
    skill, commit = installed.skill, installed.origin.commit if installed.origin else None
    return Reply(
        Phrase("Installed {name}.", name=f"{skill.name} ({commit[:12]})" if commit else skill.name),
        {"name": skill.name, "folder": str(skill.folder), "commit": commit},
        warnings=(*installed.warnings, *_missing(ctx.profile, skill)),
    )


@command("skills update", role=Role.ADMIN, on=Surface.CLI)
async def update(ctx: CommandContext, name: str = "", *, dry_run: bool = False, force: bool = False) -> Reply:
    """Update one or all of the skills that came from git repositories, and show what changed."""
    library = ctx.services.get(SkillLibrary)
    if name:
        chosen = [await _own_skill(ctx, name)]
    else:
        own, scanned = skills_folder(ctx.profile, TEAM), await library.scan(ctx.profile, TEAM)
        chosen = [each for each in scanned if isinstance(each, Skill) and each.folder.is_relative_to(own)]
        chosen = list(filter(skill_install.origin_of, chosen))
    texts: list[Text] = []
    warnings: list[Text] = []
    rows = []
    for skill in chosen:
        try:
            result = await skill_install.update(ctx.services, skill, dry_run=dry_run, force=force)
        except UserError as error:
            if len(chosen) == 1:
                raise
            warnings.append(error.text)
            continue
        rows.append({"name": skill.name, "from": result.old.commit, "to": result.new.commit, "diff": result.diff})
        if result.diff:
            texts += [f"{skill.name}: {result.old.commit[:12]} → {result.new.commit[:12]}", block(result.diff, "diff")]
            warnings += _missing(ctx.profile, skill)
        else:
            texts.append(Phrase("{name} is up to date.", name=skill.name))
    if dry_run and texts:
        texts.append(Phrase("Nothing was changed."))
    text = lines(*texts) if chosen else Phrase("No skill was installed from a git repository.")
    return Reply(text, rows, warnings=tuple(warnings))


def _missing(profile: Profile, skill: Skill) -> Iterator[Text]:
    """Say what a skill declares and this profile lacks, with the commands that supply it."""
    needs, settings = skill.needs(), profile.settings
    known = {*settings.terminal.env_passthrough, *(entry.key_env for entry in settings.credentials.values())}
    for variable in needs.variables:
        steps = [] if profile.env.get(variable) else [f"talaria config set {variable} VALUE"]
        if variable not in known and is_secret_name(variable):
            entry = f"{{key_env: {variable}, hosts: [HOST]}}"
            steps.append(f"talaria config set credentials.{variable.lower()} '{entry}'")
        elif variable not in known:
            plain = (name for name in needs.variables if name not in known and not is_secret_name(name))
            passed = ", ".join((*settings.terminal.env_passthrough, *plain))
            steps.append(f"talaria config set terminal.env_passthrough '[{passed}]'")
        if steps:
            heading = Phrase("{name} needs {variable}. To supply it:", name=skill.name, variable=variable)
            yield lines(heading, *map(code, steps))
    if programs := needs.missing_programs(profile):
        yield Phrase("{name} needs programs that are not installed: {list}.", name=skill.name, list=", ".join(programs))


async def _own_skill(ctx: CommandContext, name: str) -> Skill:
    found = await ctx.services.get(SkillLibrary).find_editable(ctx.profile, ctx.audience.readable, name)
    if not found:
        raise UserError("{name} is not one of this profile's own skills. `skills.disabled` hides others.", name=name)
    return found[0]


@command("skills uninstall", role=Role.ADMIN)
async def uninstall(ctx: CommandContext, name: str) -> Reply:
    """Delete one of this profile's own skills."""
    skill = await _own_skill(ctx, name)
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
