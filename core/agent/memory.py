"""The agent's long-term memory: its own notes, and facts about each person.

Each audience has its own file of notes, and its own file of facts about each person. Entries are separated by a line
that holds `§`. `MEMORY.md` holds the notes whose audience is not known, and only admins see it, in private.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from core.agent import documents
from core.base.errors import UserError
from core.base.files import replace_file
from core.platforms.audience import TEAM, Audience
from core.platforms.types import OPERATOR, Caller
from core.settings.profiles import Profile
from core.storage.file_locks import lock_folder
from core.terminals.workspaces import file_name, from_file_name

MemoryTarget = Literal["memory", "user"]
MemoryAction = Literal["add", "replace", "remove"]

_SEPARATOR = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
_OLD_MARK = re.compile(r"^\[(private|group)\] ")  # written by Talaria 0.1, which did not record which group


@dataclass(frozen=True)
class MemoryChange:
    """A request to add, replace or remove an entry."""

    caller: Caller
    in_private: bool
    target: MemoryTarget
    action: MemoryAction
    content: str = ""
    old_text: str = ""
    made_in: str = ""  # the key of the audience; without one, the change counts as private
    everywhere: bool = False  # it is for the whole team

    @property
    def audience(self) -> Audience:
        return Audience.from_key(self.made_in) if self.made_in else Audience.person(self.caller.id)


@dataclass(frozen=True)
class MemoryFile:
    """One audience's notes, or its facts about one person. The methods block."""

    path: Path
    limit: int
    audience: Audience

    def read(self) -> list[str]:
        entries = filter(None, map(str.strip, _SEPARATOR.split(documents.read(self.path))))
        return [_OLD_MARK.sub("", entry) for entry in entries]

    def update(self, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> int:
        """Add entries in the place of those that are removed, and return the number of characters now in use."""
        with self._edit() as entries:
            before = sum(map(len, entries))
            position = next((index for index, entry in enumerate(entries) if entry in remove), len(entries))
            entries[:] = [entry for entry in entries if entry not in remove]
            known = set(map(_normalize, entries))
            entries[position:position] = [entry for entry in add if _normalize(entry) not in known]
            if (size := sum(map(len, entries))) > max(self.limit, before):
                raise UserError(
                    "That would use {size} of {limit} characters. Merge or remove entries first:\n{entries}",
                    size=size,
                    limit=self.limit,
                    entries=format_facts([Fact(text, self) for text in self.read()]),
                )
        return size

    def erase(self) -> int:
        """Delete every entry, and return how many there were."""
        with self._edit() as entries:
            count = len(entries)
            entries.clear()
        return count

    @contextlib.contextmanager
    def _edit(self) -> Iterator[list[str]]:
        """Lock the file, yield its entries for editing, and save them."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_folder(self.path.parent):  # a dispatcher or a terminal chat may write too
            entries = self.read()
            yield entries
            replace_file(self.path, serialize(entries))


class Fact(NamedTuple):
    """One entry, with the file that holds it."""

    text: str
    file: MemoryFile


def serialize(entries: Sequence[str]) -> str:
    return "\n§\n".join(entries)


def notes_file(profile: Profile, audience: Audience) -> MemoryFile:
    path = profile.home.path.joinpath("memories", "notes", f"{file_name(audience.key)}.md")
    return MemoryFile(path, profile.settings.memory.memory_char_limit, audience)


def admins_file(profile: Profile, admin: str) -> MemoryFile:
    """Return `MEMORY.md`, as one admin sees it in private."""
    path = profile.home.path / "memories" / "MEMORY.md"
    return MemoryFile(path, profile.settings.memory.memory_char_limit, Audience.person(admin))


def facts_file(profile: Profile, person: str, audience: Audience) -> MemoryFile:
    """Return the file of facts about a person that an audience may see."""
    path = _facts_folder(profile, person)
    path = path.with_name(f"{path.name}.md") if audience.is_person else path / f"{file_name(audience.key)}.md"
    return MemoryFile(path, profile.settings.memory.user_char_limit, audience)


def file_for(profile: Profile, person: str, target: MemoryTarget, audience: Audience) -> MemoryFile:
    return notes_file(profile, audience) if target == "memory" else facts_file(profile, person, audience)


def all_facts_files(profile: Profile, person: str) -> list[MemoryFile]:
    """Return the files of facts about a person, in every audience."""
    others = (
        Audience.from_key(from_file_name(path.stem)) for path in sorted(_facts_folder(profile, person).glob("*.md"))
    )
    return [facts_file(profile, person, audience) for audience in (Audience.person(person), *others)]


def visible_files(profile: Profile, caller: Caller, target: MemoryTarget, audience: Audience) -> list[MemoryFile]:
    """Return the files that may be shown to the caller in an audience. In private, that is every fact about them."""
    is_private = audience == Audience.person(caller.id)
    if target == "user" and is_private:
        return all_facts_files(profile, caller.id)
    files = [file_for(profile, caller.id, target, owner) for owner in audience.readable]
    return [*files, admins_file(profile, caller.id)] if is_private and caller.is_admin else files


def visible_facts(profile: Profile, caller: Caller, target: MemoryTarget, audience: Audience) -> list[Fact]:
    return [Fact(text, file) for file in visible_files(profile, caller, target, audience) for text in file.read()]


def find_unique(facts: Sequence[Fact], text: str) -> Fact:
    """Return the entry that contains the text, preferring an exact match. Of equal entries, return the first."""
    text = _normalize(text)
    found = [fact for fact in facts if text in _normalize(fact.text)]
    found = [fact for fact in found if _normalize(fact.text) == text] or found
    if not text or len({fact.text for fact in found}) != 1:
        raise UserError("The text must match exactly one entry:\n{entries}", entries=format_facts(found or facts))
    return found[0]


def enabled_targets(profile: Profile) -> list[MemoryTarget]:
    """Return the kinds of memory that the settings turn on."""
    settings = profile.settings.memory
    switches: dict[MemoryTarget, bool] = {"memory": settings.memory_enabled, "user": settings.user_profile_enabled}
    return [target for target, is_on in switches.items() if is_on]


def old_fact(profile: Profile, change: MemoryChange) -> Fact | None:
    """Return the entry that a change replaces or removes."""
    if change.action == "add":
        return None
    return find_unique(visible_facts(profile, change.caller, change.target, change.audience), change.old_text)


def is_for_team(change: MemoryChange, old: Fact | None) -> bool:
    return change.everywhere or (old.file.audience if old else change.audience) == TEAM


def check_allowed(profile: Profile, change: MemoryChange) -> None:
    """Raise `UserError` if that memory is turned off, or if the caller may not change it."""
    if change.target not in enabled_targets(profile):
        raise UserError("That memory is turned off.")
    if change.target == "memory" and not change.caller.is_admin and is_for_team(change, old_fact(profile, change)):
        raise UserError("Only an admin can change the team's notes.")


def apply(profile: Profile, change: MemoryChange) -> int:
    """Apply a change that is allowed, and return the number of characters now in use.

    New text is saved for the audience in which it was said, even if it replaces an entry from another one. Only a
    change for the team is saved for the team.
    """
    old, content = old_fact(profile, change), " ".join(change.content.split())
    if old and change.action == "remove":
        return old.file.update(remove=[old.text])
    if not content.strip("§"):
        raise UserError("The content is required.")
    file = file_for(profile, change.caller.id, change.target, TEAM if is_for_team(change, old) else change.audience)
    size = file.update(add=[content], remove=[old.text] if old else [])
    if old and old.file.path != file.path:
        old.file.update(remove=[old.text])
    return size


def format_for_prompt(profile: Profile, caller: Caller, audience: Audience) -> str:
    headings = {"memory": "# Your notes", "user": "# About this user"}
    parts = []
    for target in enabled_targets(profile):
        try:
            text = format_facts(visible_facts(profile, caller, target, audience))
        except UserError as error:
            text = f"[Left out. {error}]"
        if text:
            parts.append(f"{headings[target]}\n{text}")
    return "\n\n".join(parts)


def format_facts(facts: Sequence[Fact]) -> str:
    return "\n".join(dict.fromkeys(f"- {fact.text}" for fact in facts))


def _facts_folder(profile: Profile, person: str) -> Path:
    is_owner = person == OPERATOR.id or person in profile.settings.memory.owner
    return profile.home.path.joinpath("memories", "USER" if is_owner else f"users/{quote(person, safe='')}")


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())
