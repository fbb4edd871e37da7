"""The agent's long-term memory: its own notes, and facts about each person.

Entries are separated by a line that holds `§`. Notes are shared and facts are private, unless an entry is marked as the
opposite. A private entry is never shown in a group, and a private note is shown only to admins.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from core.agent import documents
from core.base.errors import UserError
from core.base.files import replace_file
from core.platforms.types import OPERATOR, Caller
from core.settings.profiles import Profile
from core.storage.file_locks import lock_folder

MemoryTarget = Literal["memory", "user"]
MemoryAction = Literal["add", "replace", "remove"]

_SEPARATOR = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
_PRIVACY_PREFIXES = {"[private] ": True, "[group] ": False}


@dataclass(frozen=True)
class Fact:
    """One entry of a memory file."""

    text: str
    private: bool


@dataclass(frozen=True)
class MemoryChange:
    """A request to add, replace or remove an entry."""

    caller: Caller
    in_private: bool
    target: MemoryTarget
    action: MemoryAction
    content: str = ""
    old_text: str = ""


@dataclass(frozen=True)
class MemoryFile:
    """A memory file, limited to what one caller may see in one chat. Its methods block."""

    path: Path
    limit: int
    sees_private: bool
    private_by_default: bool

    def facts(self) -> list[Fact]:
        return list(filter(self._is_visible, self._read()))

    def apply(self, change: MemoryChange) -> int:
        """Apply a change, and return the number of characters now in use."""
        content = " ".join(change.content.split())
        if change.action != "remove" and not content.strip("§"):
            raise UserError("The content is required.")
        with self._edit() as facts:
            before = self._size(facts)
            if change.action != "add":
                index = facts.index(self._find_unique(facts, change.old_text))
                if change.action == "replace":
                    facts[index] = Fact(content, self.sees_private)
                else:
                    del facts[index]
            elif _normalize(content) not in (_normalize(fact.text) for fact in facts if self._is_visible(fact)):
                facts.append(Fact(content, self.sees_private))
            if (size := self._size(facts)) > max(self.limit, before):
                raise UserError(
                    "That would use {size} of {limit} characters. Merge or remove entries first:\n{entries}",
                    size=size,
                    limit=self.limit,
                    entries=format_facts(self.facts()),
                )
        return size

    def erase(self) -> int:
        """Delete every entry, including those that the caller cannot see, and return how many there were."""
        with self._edit() as facts:
            count = len(facts)
            facts.clear()
        return count

    def serialize(self, facts: list[Fact]) -> str:
        return "\n§\n".join(map(self._format_fact, facts))

    def _find_unique(self, facts: list[Fact], text: str) -> Fact:
        """Return the one visible entry that contains the text, preferring an exact match."""
        visible = list(dict.fromkeys(filter(self._is_visible, facts)))
        text = _normalize(text)
        found = [fact for fact in visible if text in _normalize(fact.text)]
        found = [fact for fact in found if _normalize(fact.text) == text] or found
        if not text or len(found) != 1:
            raise UserError("The text must match exactly one entry:\n{entries}", entries=format_facts(found or visible))
        return found[0]

    def _is_visible(self, fact: Fact) -> bool:
        return self.sees_private or not fact.private

    def _size(self, facts: list[Fact]) -> int:
        return sum(len(fact.text) for fact in facts if self._is_visible(fact))

    def _read(self) -> list[Fact]:
        entries = filter(None, map(str.strip, _SEPARATOR.split(documents.read(self.path))))
        return [self._parse_fact(entry) for entry in entries]

    def _parse_fact(self, entry: str) -> Fact:
        prefix = next((prefix for prefix in _PRIVACY_PREFIXES if entry.startswith(prefix)), "")
        return Fact(entry.removeprefix(prefix), _PRIVACY_PREFIXES.get(prefix, self.private_by_default))

    def _format_fact(self, fact: Fact) -> str:
        """Format an entry, with a privacy prefix only if it would be read back wrongly without one."""
        prefix = next(prefix for prefix, private in _PRIVACY_PREFIXES.items() if private == fact.private)
        return fact.text if self._parse_fact(fact.text) == fact else prefix + fact.text

    @contextlib.contextmanager
    def _edit(self) -> Iterator[list[Fact]]:
        """Lock the file, yield its entries for editing, and save them."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_folder(self.path.parent):  # a dispatcher or a terminal chat may write too
            facts = self._read()
            yield facts
            replace_file(self.path, self.serialize(facts))


def file_for(profile: Profile, caller: Caller, target: MemoryTarget, *, in_private: bool) -> MemoryFile:
    """Return the shared notes, or the file of facts about the caller."""
    settings, folder = profile.settings.memory, profile.home.path / "memories"
    if target == "memory":
        return MemoryFile(folder / "MEMORY.md", settings.memory_char_limit, in_private and caller.is_admin, False)
    is_owner = caller.id == OPERATOR.id or caller.id in settings.owner
    path = folder / "USER.md" if is_owner else folder / "users" / f"{quote(caller.id, safe='')}.md"
    return MemoryFile(path, settings.user_char_limit, in_private, True)


def enabled_targets(profile: Profile) -> list[MemoryTarget]:
    """Return the kinds of memory that the settings turn on."""
    settings = profile.settings.memory
    switches: dict[MemoryTarget, bool] = {"memory": settings.memory_enabled, "user": settings.user_profile_enabled}
    return [target for target, is_on in switches.items() if is_on]


def check_allowed(profile: Profile, change: MemoryChange) -> None:
    """Raise `UserError` if that memory is turned off, or if the caller may not change it."""
    if change.target not in enabled_targets(profile):
        raise UserError("That memory is turned off.")
    if change.target == "memory" and not change.caller.is_admin:
        raise UserError("Only an admin's requests may change the shared notes. Use the target `user`.")


def apply(profile: Profile, change: MemoryChange) -> int:
    """Check and apply a change, and return the number of characters now in use."""
    check_allowed(profile, change)
    return file_for(profile, change.caller, change.target, in_private=change.in_private).apply(change)


def format_for_prompt(profile: Profile, caller: Caller, *, in_private: bool) -> str:
    headings = {"memory": "# Your notes", "user": "# About this user"}
    parts = []
    for target in enabled_targets(profile):
        try:
            text = format_facts(file_for(profile, caller, target, in_private=in_private).facts())
        except UserError as error:
            text = f"[Left out. {error}]"
        if text:
            parts.append(f"{headings[target]}\n{text}")
    return "\n\n".join(parts)


def format_facts(facts: list[Fact]) -> str:
    return "\n".join(f"- {fact.text}" for fact in facts)


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())
