"""Finds and parses skills, which are folders with a `SKILL.md`. The prompt lists only names and descriptions."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import yaml

from core.agent import documents
from core.agent.skill_needs import Needs
from core.base.command_words import normalize_name
from core.base.errors import UserError
from core.base.files import expand_user
from core.base.text import truncate
from core.models.messages import User
from core.platforms.audience import Audience
from core.platforms.types import CONSOLE, Caller
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.workspaces import skills_folder

log = logging.getLogger(__name__)

SKILL_FILE = "SKILL.md"
BUILT_IN_FOLDER = Path(__file__).with_name("builtin_skills")
MAX_DEPTH = 3  # levels of category folders
MAX_DESCRIPTION_LENGTH = 200
MAX_FRONT_MATTER_LENGTH = 8000
MAX_INDEX_CHARACTERS = 6000
MAX_FILES_LISTED = 50

_FRONT_MATTER = re.compile(r"---[^\S\n]*\n(.*?)^---[^\S\n]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^(name|description)[^\S\n]*:(.*(?:\n(?:[^\S\n].*|(?=\n)))*)", re.MULTILINE)
# The names that Hermes's, Claude Code's and OpenClaw's skills have for their own folder.
_FOLDER_VARIABLE = r"\$\{(HERMES|CLAUDE)_SKILL_DIR\}|\$(HERMES|CLAUDE)_SKILL_DIR\b|\$?\{baseDir\}"
_OTHER_HOME = r"((~|\$HOME|\$\{HOME\})/\.(hermes|openclaw|claude)|\$HERMES_HOME|\$\{HERMES_HOME[^}\n]*\})"
_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class Skill:
    """A skill on disk."""

    name: str
    description: str
    folder: Path

    def file(self, relative: str) -> Path:
        """Resolve a path inside the skill's folder. Raises `UserError` if it leads outside."""
        root = self.folder.resolve()
        if "\0" in relative or root not in (path := (root / relative).resolve()).parents:
            raise UserError("{path} is outside the skill's folder.", path=relative)
        return path

    def delete(self) -> None:
        if self.folder.is_symlink():
            self.folder.unlink()
        else:
            shutil.rmtree(self.folder)

    def needs(self) -> Needs:
        found = _FRONT_MATTER.match(documents.read(_resolve_link(self.folder / SKILL_FILE))[:MAX_FRONT_MATTER_LENGTH])
        return Needs.parse(found[1] if found else "")

    def fill_in_folder(self, text: str) -> str:
        """Put the skill's folder in place of a variable for it, or of the path where another agent would keep it."""
        usual_path = rf"{_OTHER_HOME}/skills/([\w-]+/)*?{re.escape(self.folder.name)}(?=/)"
        return re.sub(f"{_FOLDER_VARIABLE}|{usual_path}", lambda _: str(self.folder), text)

    def instructions(self, profile: Profile, caller: Caller, audience: Audience) -> str:
        """Return the body of `SKILL.md`, a list of the skill's other files and what it lacks, for the model to read."""
        text = documents.read(_resolve_link(self.folder / SKILL_FILE))
        body = text[found.end() :].strip() if (found := _FRONT_MATTER.match(text)) else text
        inside = sorted(islice(self.folder.rglob("[!.]*"), 20 * MAX_FILES_LISTED))
        paths = (path.relative_to(self.folder) for path in inside if path.is_file())
        others = [str(path) for path in paths if str(path) != SKILL_FILE and not str(path).startswith(".")]
        listing = f"\n\nIts files, in {self.folder}: {', '.join(others[:MAX_FILES_LISTED])}" if others else ""
        notes = self.needs().notes(profile, caller, audience)
        return "\n".join((f"# Skill: {self.name}", *notes, self.fill_in_folder(body) + listing))


class SkillLibrary:
    """Finds the skills of each profile. A `SKILL.md` is parsed again only when it changes."""

    def __init__(self, services: Services) -> None:
        self._cache: dict[str, tuple[object, Skill | UserError]] = {}
        self._next_scans: dict[tuple[Path, ...], asyncio.Task[list[Skill | UserError]]] = {}  # not begun yet
        self._tasks = services.tasks
        self._scan_lock = asyncio.Lock()

    async def available(self, profile: Profile, audience: Audience, platform: str = "") -> dict[str, Skill]:
        """Return the enabled skills by normalized name. An audience's own come first, and built-in ones last."""
        settings = profile.settings.skills
        platform = "cli" if platform == CONSOLE else platform
        disabled = set(map(normalize_name, (*settings.disabled, *settings.platform_disabled.get(platform, ()))))
        found: dict[str, Skill] = {}
        for skill in await self.scan(profile, audience):
            if isinstance(skill, Skill) and (name := normalize_name(skill.name)) not in disabled:
                found.setdefault(name, skill)
        return found

    async def scan(self, profile: Profile, audience: Audience) -> list[Skill | UserError]:
        """Return every skill that the audience may see, with an error in place of each that is invalid."""
        external = (profile.home.path / expand_user(folder) for folder in profile.settings.skills.external_dirs)
        # Callers that arrive during a scan share the next one. Most have no skills of their own, so the same roots.
        own = filter(os.path.isdir, (skills_folder(profile, owner) for owner in audience.readable))
        roots = (*own, *external, BUILT_IN_FOLDER)
        if roots not in self._next_scans:
            self._next_scans[roots] = self._tasks.start(self._scan_when_free(roots))
        return await asyncio.shield(self._next_scans[roots])

    async def _scan_when_free(self, roots: tuple[Path, ...]) -> list[Skill | UserError]:
        async with self._scan_lock:
            del self._next_scans[roots]
            return await asyncio.to_thread(self._scan_roots, roots)

    def _scan_roots(self, roots: tuple[Path, ...]) -> list[Skill | UserError]:
        return [skill for root in roots for skill in self._scan_folder(str(root), MAX_DEPTH)]

    async def get(self, profile: Profile, audience: Audience, platform: str, name: str) -> Skill:
        if skill := (await self.available(profile, audience, platform)).get(normalize_name(name)):
            return skill
        raise UserError("There is no skill named {name}.", name=name)

    async def find_editable(
        self, profile: Profile, owners: Iterable[Audience], name: str
    ) -> tuple[Skill, Audience] | None:
        """Return the named skill, even if it is disabled, with the first of these audiences that has it."""
        for owner in owners:
            for skill in await asyncio.to_thread(self._scan_roots, (skills_folder(profile, owner),)):
                if isinstance(skill, Skill) and normalize_name(skill.name) == normalize_name(name):
                    return skill, owner
        return None

    async def invocation(
        self, profile: Profile, caller: Caller, audience: Audience, platform: str, name: str, text: str
    ) -> User | None:
        """Return the user message for the command `/NAME text`, or None if there is no such skill."""
        if skill := (await self.available(profile, audience, platform)).get(normalize_name(name)):
            instructions = await asyncio.to_thread(skill.instructions, profile, caller, audience)
            return User(text or f"/{skill.name}", preface=f"[The user invoked this skill. Follow it.]\n{instructions}")
        return None

    def _scan_folder(self, folder: str, depth: int) -> Iterator[Skill | UserError]:
        with contextlib.suppress(OSError):
            for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):  # noqa: PTH208
                try:
                    path = f"{folder}/{name}/{SKILL_FILE}"
                    status = os.stat(path)  # noqa: PTH116 (building a `Path` costs more than the call)
                except OSError:
                    if depth:
                        yield from self._scan_folder(f"{folder}/{name}", depth - 1)
                    continue
                stamp = status.st_ino, status.st_ctime_ns, status.st_size
                if path not in self._cache or self._cache[path][0] != stamp:
                    self._cache[path] = stamp, _load(Path(path))
                yield self._cache[path][1]


def parse(text: str, folder: Path) -> Skill:
    """Read a skill's name and description from its front matter.

    A description is parsed as YAML only if it is quoted or a block, because many contain a colon that YAML rejects.
    """
    found, fields = _FRONT_MATTER.match(text[:MAX_FRONT_MATTER_LENGTH]), {}
    for key, value in _KEY.findall(found[1] if found else ""):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            if value.strip().startswith(('"', "'", "|", ">")) or key == "name":
                value = yaml.load(f"value:{value}", yaml.CBaseLoader)["value"] if value[:1].isspace() else value
        fields[key] = " ".join(str(value).split())
    if not fields.get("description"):
        raise UserError(
            "{path} must begin with `name:` and `description:` between two lines of ---.", path=str(folder / SKILL_FILE)
        )
    name = validate_name((fields.get("name") or folder.name).replace(" ", "-"))
    return Skill(name, truncate(fields["description"], MAX_DESCRIPTION_LENGTH), folder)


def validate_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UserError("{name} is not a valid skill name: use up to 64 letters, digits and hyphens.", name=name[:100])
    return name


def format_index(skills: dict[str, Skill]) -> str:
    """List the skills for the system prompt: with descriptions if they fit, and otherwise as many names as fit."""
    if not skills:
        return ""
    listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills.values())
    if len(listing) > MAX_INDEX_CHARACTERS:
        names = truncate(", ".join(skill.name for skill in skills.values()), MAX_INDEX_CHARACTERS)
        listing = f"{names}\nskills_list searches all {len(skills)} by description."
    return f"# Skills\nWhen one fits the task, load it first with skill_view.\n{listing}"


def _resolve_link(path: Path) -> Path:
    """Resolve a `SKILL.md`, following a symlink only to another `SKILL.md`.

    Commands may be able to write to an external skills folder, and could otherwise link to a private file.
    """
    if (real := path.resolve()).name != SKILL_FILE or not real.is_file():
        raise UserError("{path} is not a file, or is a link to a file with a different name.", path=str(path))
    return real


def _load(path: Path) -> Skill | UserError:
    try:
        return parse(documents.read(_resolve_link(path)), path.parent)
    except UserError as error:
        log.warning("Skipping a skill: %s", error)
        return error
