"""Installs a skill into a profile, and updates one that came from a git repository."""

import asyncio
import difflib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from core.agent import documents, skills
from core.agent.skill_origins import Origin, check_out, parse_origin
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.files import expand_user, replace_file
from core.base.text import Phrase, Text
from core.platforms.audience import TEAM
from core.services import Services
from core.storage import records
from core.terminals.workspaces import skills_folder

ORIGIN_FILE = ".origin.json"
_NOT_COPIED = (".git", "__pycache__", ORIGIN_FILE)
_NOT_COMPARED = frozenset({*_NOT_COPIED, "node_modules", ".venv"})  # installing packages is not an edit


@dataclass(frozen=True)
class Installed:
    """A skill that was just installed, with what was left out of it."""

    skill: Skill
    origin: Origin | None = None
    warnings: tuple[Text, ...] = ()


@dataclass(frozen=True)
class Update:
    """The difference between an installed skill and its repository."""

    old: Origin
    new: Origin
    diff: str  # empty if the repository's files are those that were installed


async def install(services: Services, source: str, path: str = "", ref: str = "", *, force: bool) -> Installed:
    """Install a skill from a repository, a URL, a `SKILL.md` or a folder. `force` replaces one with the same name."""
    if origin := parse_origin(source, path, ref):
        async with check_out(services, origin) as (folder, origin):
            warnings = tuple(_remove_outward_links(folder))
            skill = await _install(services, documents.read(folder / SKILL_FILE), folder, folder, origin, force=force)
        return Installed(skill, origin, warnings)
    if source.startswith(("http://", "https://")):
        from core.tools.web.fetching import fetch  # loads aiohttp

        page = await fetch(services.profile, source, documents.MAX_BYTES)
        file, is_folder, text = Path(page.url), False, documents.decode(page.content, source)
    else:
        given = expand_user(source).absolute()
        file = given / SKILL_FILE if (is_folder := given.is_dir()) else given
        if not file.is_file():
            raise UserError("There is no file {path}.", path=str(file))
        text = documents.read(file)
    skill = await _install(services, text, file.parent, file.parent if is_folder else None, None, force=force)
    alone = Phrase("Only SKILL.md was installed. For the skill's other files, give its folder or its repository.")
    return Installed(skill, warnings=() if is_folder else (alone,))


def origin_of(skill: Skill) -> Origin | None:
    """Return where a skill was installed from, if that was a repository."""
    try:
        return records.load(Origin, (skill.folder / ORIGIN_FILE).read_text())
    except (OSError, ValueError):
        return None


async def update(services: Services, skill: Skill, *, dry_run: bool, force: bool) -> Update:
    """Bring a skill up to date. One that was edited here is replaced only with `force`."""
    if not (old := origin_of(skill)):
        raise UserError("{name} was not installed from a git repository.", name=skill.name)
    async with check_out(services, old) as (folder, new):
        list(_remove_outward_links(folder))
        text = documents.read(folder / SKILL_FILE)
        if normalize_name(name := skills.parse(text, folder).name) != normalize_name(skill.name):
            raise UserError(
                "{name} is now called {new}. Uninstall it, and install it again.", name=skill.name, new=name
            )
        ours, theirs = _read_files(skill.folder), _read_files(folder)
        if _digest(theirs) == old.digest and not force:
            return Update(old, new, "")
        if not dry_run:
            if _digest(ours) != old.digest and not force:
                raise UserError("{name} was edited here. --dry-run compares it; --force replaces it.", name=skill.name)
            await asyncio.to_thread(_replace_folder, folder, text, skill.folder, skill, new)
    return Update(old, new, "\n".join(_diff(ours, theirs)))


async def _install(
    services: Services, text: str, parent: Path, folder: Path | None, origin: Origin | None, *, force: bool
) -> Skill:
    skill = skills.parse(text, parent)
    found = await services.get(SkillLibrary).find_editable(services.profile, [TEAM], skill.name)
    old = found[0] if found else None
    target = old.folder if old else skills_folder(services.profile, TEAM) / skill.name
    if target.exists() and not (force and old):
        raise UserError("{path} exists already. If it is a skill, --force replaces it.", path=str(target))
    await asyncio.to_thread(_replace_folder, folder, text, target, old, origin)
    return Skill(skill.name, skill.description, target)


def _replace_folder(folder: Path | None, text: str, target: Path, old: Skill | None, origin: Origin | None) -> None:
    """Write the skill to `target`. The old skill is deleted only after the new one is complete."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as staging:
        new = Path(staging, "new")
        if folder:  # symlinks are not followed, because one could point to a private file
            shutil.copytree(folder, new, symlinks=True, ignore=shutil.ignore_patterns(*_NOT_COPIED))
        if origin:
            replace_file(new / ORIGIN_FILE, records.dump(replace(origin, digest=_digest(_read_files(new)))))
        else:
            (new / SKILL_FILE).unlink(missing_ok=True)  # it may be a link
            replace_file(new / SKILL_FILE, text + "\n")
        if old:
            old.delete()
        new.rename(target)


def _remove_outward_links(folder: Path) -> Iterator[Text]:
    """Delete the links that leave a fetched skill's folder, and yield a warning for each."""
    links = [path for path in folder.rglob("*") if path.is_symlink()]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(folder)]:
        link.unlink()
        yield Phrase("Left out {path}, a link that leads outside the skill.", path=str(link.relative_to(folder)))


def _read_files(folder: Path) -> dict[str, bytes]:
    """Return each file's content by its relative path. A link's content is its target."""
    return {
        str(path.relative_to(folder)): bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if (path.is_symlink() or path.is_file()) and _NOT_COMPARED.isdisjoint(path.relative_to(folder).parts)
    }


def _digest(files: dict[str, bytes]) -> str:
    hashes = [(name, hashlib.sha256(content).hexdigest()) for name, content in files.items()]
    return hashlib.sha256(ascii(hashes).encode()).hexdigest()


def _diff(old: dict[str, bytes], new: dict[str, bytes]) -> Iterator[str]:
    for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
        sides = old.get(name, b""), new.get(name, b"")
        yield f"--- {name if name in old else '/dev/null'}\n+++ {name if name in new else '/dev/null'}"
        if not any(b"\0" in side for side in sides):
            before, after = (side.decode(errors="replace").splitlines() for side in sides)
            yield from list(difflib.unified_diff(before, after, lineterm=""))[2:]
