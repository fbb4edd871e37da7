"""Installs a skill into a profile."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from core.agent import documents, skills
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.errors import UserError
from core.base.files import expand_user, replace_file
from core.platforms.audience import TEAM
from core.services import Services
from core.terminals.workspaces import skills_folder


async def install(services: Services, source: str, *, force: bool) -> Skill:
    """Install a skill from a URL, a `SKILL.md` file or a folder. `force` replaces a skill with the same name."""
    if source.startswith(("http://", "https://")):
        from core.tools.web.fetching import fetch  # loads aiohttp

        page = await fetch(services.profile, source, documents.MAX_BYTES)
        file, folder, text = Path(page.url), None, documents.decode(page.content, source)
    else:
        path = expand_user(source).absolute()
        folder = path if path.is_dir() else None
        file = folder / SKILL_FILE if folder else path
        if not file.is_file():
            raise UserError("There is no file {path}.", path=str(file))
        text = documents.read(file)
    skill = skills.parse(text, file.parent)
    found = await services.get(SkillLibrary).find_editable(services.profile, [TEAM], skill.name)
    old = found[0] if found else None
    target = old.folder if old else skills_folder(services.profile, TEAM) / skill.name
    if target.exists() and not (force and old):
        raise UserError("{path} exists already. If it is a skill, --force replaces it.", path=str(target))
    await asyncio.to_thread(_replace_folder, folder, text, target, old)
    return Skill(skill.name, skill.description, target)


def _replace_folder(folder: Path | None, text: str, target: Path, old: Skill | None) -> None:
    """Write the skill to `target`. The old skill is deleted only after the new one is complete."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as staging:
        new = Path(staging, "new")
        if folder:  # symlinks are not followed, because one could point to a private file
            shutil.copytree(folder, new, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            (new / SKILL_FILE).unlink()
        replace_file(new / SKILL_FILE, text + "\n")
        if old:
            old.delete()
        new.rename(target)
