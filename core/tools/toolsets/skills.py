"""Loading skills, and writing new ones."""

import asyncio
from pathlib import Path
from typing import Literal

from core.agent import documents, skills
from core.agent.skills import FILE, Skill, Skills
from core.approvals.risks import FileWrite
from core.commands.words import name_of
from core.files import replace_file
from core.refusal import Refusal
from core.terminals.edits import replaced
from core.terminals.terminal import open_terminal
from core.tools.selection import platform_of
from core.tools.tool import Effect, ToolContext, tool

LARGEST_WRITTEN = 100_000


@tool(toolset="skills", effect=Effect.READ_ONLY)
async def skill_view(ctx: ToolContext, name: str, file_path: str = "") -> str:
    """Load a skill, or one of its files."""
    skill = await ctx.turn.services.get(Skills).get(ctx.turn.profile, platform_of(ctx.turn.work), name)
    if not file_path:
        return await asyncio.to_thread(skill.instructions)
    return await asyncio.to_thread(documents.read, _existing(skill, file_path))


@tool(toolset="skills", effect=Effect.READ_ONLY, rare=True)
async def skills_list(ctx: ToolContext, query: str = "") -> str:
    """List the skills whose name or description has any of these words."""
    available = await ctx.turn.services.get(Skills).available(ctx.turn.profile, platform_of(ctx.turn.work))
    rows, words = (f"{skill.name}: {skill.description}" for skill in available.values()), query.lower().split() or [""]
    return "\n".join(row for row in rows if any(word in row.lower() for word in words)) or "No skills match."


async def _risk(ctx: ToolContext, name: str, file_path: str) -> FileWrite | None:
    if not ctx.turn.profile.settings.skills.write_approval:
        return None
    place = await (await open_terminal(ctx.turn)).place()
    return FileWrite(str((await _own(ctx, name)).file(file_path)), place, unconfined=True)


@tool(toolset="skills", effect=Effect.UNREPEATABLE, risk=_risk, rare=True, guarded=True)
async def skill_manage(
    ctx: ToolContext,
    action: Literal["create", "edit", "patch", "delete"],
    name: str,
    content: str = "",
    old_string: str = "",
    new_string: str = "",
    file_path: str = FILE,
) -> str:
    """Save a reusable procedure as a skill. Everyone can read skills, so leave out anything personal. SKILL.md begins
    with `name:` and `description:` between two lines of ---. edit writes a whole file, patch replaces text in one."""
    skill = await _own(ctx, name)
    path, main = skill.file(file_path), skill.file(FILE)
    if action == "create" and path.exists():
        raise Refusal("That exists already. Use edit or patch.")
    if not main.exists() and (action, path) != ("create", main):
        raise Refusal("{name} is not one of this profile's own skills. Create it first.", name=name)
    if action == "delete":
        await asyncio.to_thread(skill.delete if path == main else _existing(skill, file_path).unlink)
        return "Deleted."
    if action == "patch":
        content, _ = await asyncio.to_thread(replaced, documents.read(path), old_string, new_string, everywhere=False)
    if not 0 < len(content := content.strip()) <= LARGEST_WRITTEN:
        raise Refusal("Give content of at most {count} characters.", count=LARGEST_WRITTEN)
    if path == main and name_of(skills.parse(content, skill.folder).name) != name_of(name):
        raise Refusal("The front matter must say `name: {name}`.", name=name)
    await asyncio.to_thread(replace_file, path, ctx.turn.services.secrets.mask(content) + "\n")
    return f"Saved {path}."


async def _own(ctx: ToolContext, name: str) -> Skill:
    """The profile's own skill of this name, or the place for one."""
    profile = ctx.turn.profile
    found = await ctx.turn.services.get(Skills).own(profile, name)
    return found or Skill(name, "", skills.own_folder(profile) / skills.checked_name(name))


def _existing(skill: Skill, relative: str) -> Path:
    if not (path := skill.file(relative)).is_file():
        raise Refusal("The skill has no file {path}.", path=relative)
    return path
