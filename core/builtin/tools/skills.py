"""Tools that list, load and edit skills."""

import asyncio
from pathlib import Path
from typing import Literal

from core.agent import documents, skills
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.files import replace_file
from core.guard.risks import Crossing, FileWrite
from core.platforms.audience import TEAM, Audience, describe
from core.terminals.edits import replace_text
from core.terminals.workspaces import skills_folder
from core.tools.selection import platform_of
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, ToolContext, tool

MAX_CONTENT_LENGTH = 100_000


@tool(toolset="skills", effect=Effect.READ_ONLY)
async def skill_view(ctx: ToolContext, name: str, file_path: str = "") -> str:
    """Load a skill, or one of its files."""
    execution = ctx.execution
    skill = await execution.services.get(SkillLibrary).get(
        execution.profile, execution.audience, platform_of(execution.spec), name
    )
    if not file_path:
        return await asyncio.to_thread(skill.instructions, execution.profile, execution.caller, execution.audience)
    text = await asyncio.to_thread(documents.read, _existing_file(skill, file_path))
    return skill.fill_in_folder(text) if file_path.endswith(".md") else text


@tool(toolset="skills", effect=Effect.READ_ONLY, deferred=True)
async def skills_list(ctx: ToolContext, query: str = "") -> str:
    """List the skills whose name or description has any of these words."""
    available = await ctx.execution.services.get(SkillLibrary).available(
        ctx.execution.profile, ctx.execution.audience, platform_of(ctx.execution.spec)
    )
    rows = (f"{skill.name}: {skill.description}" for skill in available.values())
    words = query.lower().split() or [""]  # an empty query matches every skill
    return "\n".join(row for row in rows if any(word in row.lower() for word in words)) or "No skills match."


async def _risk(
    ctx: ToolContext, action: str, name: str, content: str, new_string: str, file_path: str, everywhere: bool
) -> FileWrite | Crossing | None:
    skill, owner = await _editable_skill(ctx, name, everywhere)
    if owner == TEAM:
        if not ctx.execution.caller.is_admin:
            raise UserError("Only an admin can change the team's skills.")
        text = {"patch": new_string, "delete": ""}.get(action, content)
        return Crossing(f"{action} {name}/{file_path}\n{text}".strip(), describe(TEAM), TEAM.key)
    if not ctx.execution.profile.settings.skills.write_approval:
        return None
    place = await (await open_terminal(ctx.execution)).place()
    return FileWrite(str(skill.file(file_path)), place, unconfined=True)


@tool(toolset="skills", effect=Effect.UNREPEATABLE, risk=_risk, deferred=True, restricted=True)
async def skill_manage(
    ctx: ToolContext,
    action: Literal["create", "edit", "patch", "delete"],
    name: str,
    content: str = "",
    old_string: str = "",
    new_string: str = "",
    file_path: str = SKILL_FILE,
    everywhere: bool = False,
) -> str:
    """Save a reusable procedure as a skill. It is known only in this chat, unless the user wants it everywhere.
    SKILL.md begins with `name:` and `description:` between two lines of ---. edit writes a whole file, patch replaces
    text in one."""
    skill, _ = await _editable_skill(ctx, name, everywhere)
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
    await asyncio.to_thread(replace_file, path, content + "\n")
    return f"Saved {path}."


async def _editable_skill(ctx: ToolContext, name: str, everywhere: bool) -> tuple[Skill, Audience]:
    """Return the skill with this name, or a `Skill` for the folder where it would be created, and its audience."""
    profile, owner = ctx.execution.profile, TEAM if everywhere else ctx.execution.audience
    found = await ctx.execution.services.get(SkillLibrary).find_editable(profile, owner.readable, name)
    return found or (Skill(name, "", skills_folder(profile, owner) / skills.validate_name(name)), owner)


def _existing_file(skill: Skill, relative: str) -> Path:
    if not (path := skill.file(relative)).is_file():
        raise UserError("The skill has no file {path}.", path=relative)
    return path
