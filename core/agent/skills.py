"""Skills: folders with a `SKILL.md`. The prompt holds only their names and descriptions."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import yaml

from core.agent import documents
from core.chat.vocabulary import CONSOLE
from core.commands.words import name_of
from core.files import expanded
from core.models.messages import User
from core.refusal import Refusal
from core.services import Services
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

FILE = "SKILL.md"
BUILT_IN = Path(__file__).with_name("builtin_skills")
DEEPEST = 3  # folders of categories
LONGEST_DESCRIPTION = 200
LONGEST_FRONT_MATTER = 8000
INDEX_CHARACTERS = 6000
MOST_FILES_LISTED = 50

_FRONT_MATTER = re.compile(r"---[^\S\n]*\n(.*?)^---[^\S\n]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^(name|description)[^\S\n]*:(.*(?:\n(?:[^\S\n].*|(?=\n)))*)", re.MULTILINE)
_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Path

    def file(self, relative: str) -> Path:
        root = self.folder.resolve()
        if "\0" in relative or root not in (path := (root / relative).resolve()).parents:
            raise Refusal("{path} is outside the skill's folder.", path=relative)
        return path

    def delete(self) -> None:
        if self.folder.is_symlink():
            self.folder.unlink()
        else:
            shutil.rmtree(self.folder)

    def instructions(self) -> str:
        text = documents.read(_behind(self.folder / FILE))
        body = text[found.end() :].strip() if (found := _FRONT_MATTER.match(text)) else text
        inside = sorted(islice(self.folder.rglob("[!.]*"), 20 * MOST_FILES_LISTED))
        paths = (path.relative_to(self.folder) for path in inside if path.is_file())
        others = [str(path) for path in paths if str(path) != FILE and not str(path).startswith(".")]
        listing = f"\n\nIts files, in {self.folder}: {', '.join(others[:MOST_FILES_LISTED])}" if others else ""
        return f"# Skill: {self.name}\n{body}{listing}"


class Skills:
    def __init__(self, services: Services) -> None:
        self._parsed: dict[str, tuple[object, Skill | Refusal]] = {}
        self._scans: dict[tuple[Path, ...], tuple[float, list[Skill | Refusal]]] = {}  # with when each began
        self._scanning = asyncio.Lock()

    async def available(self, profile: Profile, platform: str = "") -> dict[str, Skill]:
        """By name, as `name_of` spells it. The profile's own come before external and built-in ones."""
        settings = profile.settings.skills
        platform = "cli" if platform == CONSOLE else platform
        off = set(map(name_of, (*settings.disabled, *settings.platform_disabled.get(platform, ()))))
        found: dict[str, Skill] = {}
        for skill in await self.scan(profile):
            if isinstance(skill, Skill) and (name := name_of(skill.name)) not in off:
                found.setdefault(name, skill)
        return found

    async def scan(self, profile: Profile) -> list[Skill | Refusal]:
        """Every skill on disk, or what is wrong with it."""
        external = (profile.home.path / expanded(each) for each in profile.settings.skills.external_dirs)
        roots = (own_folder(profile), *external, BUILT_IN)
        asked_at = time.monotonic()
        async with self._scanning:  # those who ask during one scan all share the next
            if roots not in self._scans or self._scans[roots][0] <= asked_at:
                self._scans[roots] = time.monotonic(), await asyncio.to_thread(self._under_all, roots)
            return self._scans[roots][1]

    def _under_all(self, roots: tuple[Path, ...]) -> list[Skill | Refusal]:
        return [each for root in roots for each in self._under(str(root), DEEPEST)]

    async def get(self, profile: Profile, platform: str, name: str) -> Skill:
        if skill := (await self.available(profile, platform)).get(name_of(name)):
            return skill
        raise Refusal("There is no skill named {name}.", name=name)

    async def own(self, profile: Profile, name: str) -> Skill | None:
        """One that may be changed, even if it is disabled."""
        found = await asyncio.to_thread(lambda: list(self._under(str(own_folder(profile)), DEEPEST)))
        return next((each for each in found if isinstance(each, Skill) and name_of(each.name) == name_of(name)), None)

    async def invocation(self, profile: Profile, platform: str, name: str, text: str) -> User | None:
        """The message that `/NAME text` stands for, if there is such a skill."""
        if skill := (await self.available(profile, platform)).get(name_of(name)):
            instructions = await asyncio.to_thread(skill.instructions)
            return User(text or f"/{skill.name}", preface=f"[The user invoked this skill. Follow it.]\n{instructions}")
        return None

    def _under(self, folder: str, depth: int) -> Iterator[Skill | Refusal]:
        with contextlib.suppress(OSError):
            for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):  # noqa: PTH208
                try:
                    status = os.stat(path := f"{folder}/{name}/{FILE}")  # noqa: PTH116 (a `Path` costs more than this)
                except OSError:
                    yield from self._under(f"{folder}/{name}", depth - 1) if depth else ()
                    continue
                stamp = status.st_ino, status.st_ctime_ns, status.st_size
                if path not in self._parsed or self._parsed[path][0] != stamp:
                    self._parsed[path] = stamp, _load(Path(path))
                yield self._parsed[path][1]


def own_folder(profile: Profile) -> Path:
    return profile.home.path / "skills"


def parse(text: str, folder: Path) -> Skill:
    """A description that is neither quoted nor a block is read as it is: many hold a colon, which YAML refuses."""
    found, fields = _FRONT_MATTER.match(text[:LONGEST_FRONT_MATTER]), {}
    for key, value in _KEY.findall(found[1] if found else ""):
        with contextlib.suppress(yaml.YAMLError):
            if value.strip().startswith(('"', "'", "|", ">")) or key == "name":
                value = yaml.load(f"value:{value}", yaml.CBaseLoader)["value"] if value[:1].isspace() else value
        fields[key] = " ".join(str(value).split())
    if not fields.get("description"):
        raise Refusal(
            "{path} must begin with `name:` and `description:` between two lines of ---.", path=str(folder / FILE)
        )
    name = checked_name((fields.get("name") or folder.name).replace(" ", "-"))
    return Skill(name, fields["description"][:LONGEST_DESCRIPTION], folder)


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Refusal("{name} is not a valid skill name: use up to 64 letters, digits and hyphens.", name=name[:100])
    return name


def index(skills: dict[str, Skill]) -> str:
    """Described if there is room, else named if there is room."""
    described = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills.values())
    if len(described) > INDEX_CHARACTERS:
        names = ", ".join(skill.name for skill in skills.values())[:INDEX_CHARACTERS]
        described = f"{names}\nskills_list searches all {len(skills)} by description."
    return described and f"# Skills\nWhen one fits the task, load it first with skill_view.\n{described}"


def _behind(path: Path) -> Path:
    """An external folder may be one that commands can write to, so a link is followed only to another `SKILL.md`."""
    if (real := path.resolve()).name != FILE or not real.is_file():
        raise Refusal("{path} is not a file, or is a link to a file with a different name.", path=str(path))
    return real


def _load(path: Path) -> Skill | Refusal:
    try:
        return parse(documents.read(_behind(path)), path.parent)
    except Refusal as refusal:
        log.warning("A skill is left out: %s", refusal)
        return refusal
