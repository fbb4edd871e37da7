"""Copies a skill into a profile."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from core.agent import documents, skills
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.errors import UserError
from core.base.files import expand_user, replace_file
from core.services import Services


async def install(services: Services, source: str, *, force: bool) -> Skill:
    if source.startswith(("http://", "https://")):
        from core.tools.web.fetching import fetch

        page = await fetch(services.profile, source, documents.MAX_BYTES)
        file, folder, text = Path(page.url), None, documents.decode(page.content, source)
    else:
        path = expand_user(source).absolute()
        if not (file := path / SKILL_FILE if path.is_dir() else path).is_file():
            raise UserError("There is no file {path}.", path=str(file))
        folder, text = path if path.is_dir() else None, documents.read(file)
    found = skills.parse(text, file.parent)
    old = await services.get(SkillLibrary).find_editable(services.profile, found.name)
    target = old.folder if old else skills.profile_skills_folder(services.profile) / found.name
    if target.exists() and not (force and old):
        raise UserError("{path} exists already. If it is a skill, --force replaces it.", path=str(target))
    await asyncio.to_thread(_replace_folder, folder, text, target, old)
    return Skill(found.name, found.description, target)


def _replace_folder(folder: Path | None, text: str, target: Path, old: Skill | None) -> None:
    """The old one goes only once the new is whole."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as stage:
        new = Path(stage, "new")
        if folder:  # a link is copied as a link, or it could bring in a private file
            shutil.copytree(folder, new, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            (new / SKILL_FILE).unlink()
        replace_file(new / SKILL_FILE, text + "\n")
        if old:
            old.delete()
        new.rename(target)
