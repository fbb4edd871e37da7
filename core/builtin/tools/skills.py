"""Tools that list, load and edit skills."""

import asyncio
from pathlib import Path
from typing import Literal

from core.agent import documents, skills
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.files import replace_file
from core.guard.risks import FileWrite
from core.terminals.edits import replace_text
from core.tools.selection import platform_of
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, ToolContext, tool

MAX_CONTENT_LENGTH = 100_000


@tool(toolset="skills", effect=Effect.READ_ONLY)
async def skill_view(ctx: ToolContext, name: str, file_path: str = "") -> str:
    """Load a skill, or one of its files."""
    skill = await ctx.execution.services.get(SkillLibrary).get(
        ctx.execution.profile, platform_of(ctx.execution.spec), name
    )
    if not file_path:
        return await asyncio.to_thread(skill.instructions)
    return await asyncio.to_thread(documents.read, _existing_file(skill, file_path))


@tool(toolset="skills", effect=Effect.READ_ONLY, deferred=True)
async def skills_list(ctx: ToolContext, query: str = "") -> str:
    """List the skills whose name or description has any of these words."""
    available = await ctx.execution.services.get(SkillLibrary).available(
        ctx.execution.profile, platform_of(ctx.execution.spec)
    )
    rows = (f"{skill.name}: {skill.description}" for skill in available.values())
    words = query.lower().split() or [""]  # an empty query matches every skill
    return "\n".join(row for row in rows if any(word in row.lower() for word in words)) or "No skills match."


async def _risk(ctx: ToolContext, name: str, file_path: str) -> FileWrite | None:
    if not ctx.execution.profile.settings.skills.write_approval:
        return None
    place = await (await open_terminal(ctx.execution)).place()
    return FileWrite(str((await _editable_skill(ctx, name)).file(file_path)), place, unconfined=True)


@tool(toolset="skills", effect=Effect.UNREPEATABLE, risk=_risk, deferred=True, restricted=True)
async def skill_manage(
    ctx: ToolContext,
    action: Literal["create", "edit", "patch", "delete"],
    name: str,
    content: str = "",
    old_string: str = "",
    new_string: str = "",
    file_path: str = SKILL_FILE,
) -> str:
    """Save a reusable procedure as a skill. Everyone can read skills, so leave out anything personal. SKILL.md begins
    with `name:` and `description:` between two lines of ---. edit writes a whole file, patch replaces text in one."""
    skill = await _editable_skill(ctx, name)
    path, main = skill.file(file_path), skill.file(SKILL_FILE)
    if action == "create" and path.exists():
        raise UserError("That exists already. Use edit or patch.")
    if not main.exists() and (action, path) != ("create", main):
        raise UserError("{name} is not one of this profile's own skills. Create it first.", name=name)
    if action == "delete":
        await asyncio.to_thread(skill.delete if path == main else _existing_file(skill, file_path).unlink)
        return "Deleted."
    if action == "patch":
        content, _ = await asyncio.to_thread(
            replace_text, documents.read(path), old_string, new_string, everywhere=False
        )
    if not 0 < len(content := content.strip()) <= MAX_CONTENT_LENGTH:
        raise UserError("Give content of at most {count} characters.", count=MAX_CONTENT_LENGTH)
    if path == main and normalize_name(skills.parse(content, skill.folder).name) != normalize_name(name):
        raise UserError("The front matter must say `name: {name}`.", name=name)
    await asyncio.to_thread(replace_file, path, ctx.execution.services.secrets.mask(content) + "\n")
    return f"Saved {path}."


async def _editable_skill(ctx: ToolContext, name: str) -> Skill:
    """Return the profile's own skill with this name, or a `Skill` for the folder where it would be created."""
    profile = ctx.execution.profile
    found = await ctx.execution.services.get(SkillLibrary).find_editable(profile, name)
    return found or Skill(name, "", skills.profile_skills_folder(profile) / skills.validate_name(name))


def _existing_file(skill: Skill, relative: str) -> Path:
    if not (path := skill.file(relative)).is_file():
        raise UserError("The skill has no file {path}.", path=relative)
    return path
