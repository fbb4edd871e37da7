"""What the agent remembers: its own notes, and facts about each person.

Entries are separated by a line that holds `§`. Notes are shared and facts are private, unless an entry is marked as the
opposite. A private entry is never offered in a group, and a private note is offered only to admins.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from core.agent import documents
from core.chat.vocabulary import OPERATOR, Caller
from core.files import replace_file
from core.refusal import Refusal
from core.settings.profiles import Profile
from core.storage.locks import lock_folder

Target = Literal["memory", "user"]
Action = Literal["add", "replace", "remove"]

_SEPARATOR = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
_MARKS = {"[private] ": True, "[group] ": False}


@dataclass(frozen=True)
class Fact:
    text: str
    private: bool


@dataclass(frozen=True)
class Change:
    caller: Caller
    in_private: bool
    target: Target
    action: Action
    content: str = ""
    old_text: str = ""


@dataclass(frozen=True)
class Store:
    """One file, as one caller in one place may see it. Its methods block."""

    path: Path
    limit: int
    sees_private: bool
    private_by_default: bool

    def facts(self) -> list[Fact]:
        return list(filter(self._is_visible, self._read()))

    def apply(self, change: Change) -> int:
        """Returns the characters now in use."""
        content = " ".join(change.content.split())
        if change.action != "remove" and not content.strip("§"):
            raise Refusal("The content is required.")
        with self._editing() as facts:
            before = self._size(facts)
            if change.action != "add":
                at = facts.index(self._only_match(facts, change.old_text))
                facts[at : at + 1] = [Fact(content, self.sees_private)] if change.action == "replace" else []
            elif _folded(content) not in (_folded(fact.text) for fact in facts if self._is_visible(fact)):
                facts.append(Fact(content, self.sees_private))
            if (size := self._size(facts)) > max(self.limit, before):
                raise Refusal(
                    "That would use {size} of {limit} characters. Merge or remove entries first:\n{entries}",
                    size=size,
                    limit=self.limit,
                    entries=listed(self.facts()),
                )
        return size

    def erase(self) -> int:
        """Everything, whether or not it can be seen from here. Returns how many entries there were."""
        with self._editing() as facts:
            count = len(facts)
            facts.clear()
        return count

    def text_of(self, facts: list[Fact]) -> str:
        return "\n§\n".join(map(self._written, facts))

    def _only_match(self, facts: list[Fact], text: str) -> Fact:
        visible = list(dict.fromkeys(filter(self._is_visible, facts)))
        text = _folded(text)
        found = [fact for fact in visible if text in _folded(fact.text)]
        found = [fact for fact in found if _folded(fact.text) == text] or found
        if not text or len(found) != 1:
            raise Refusal("The text must match exactly one entry:\n{entries}", entries=listed(found or visible))
        return found[0]

    def _is_visible(self, fact: Fact) -> bool:
        return self.sees_private or not fact.private

    def _size(self, facts: list[Fact]) -> int:
        return sum(len(fact.text) for fact in facts if self._is_visible(fact))

    def _read(self) -> list[Fact]:
        entries = filter(None, map(str.strip, _SEPARATOR.split(documents.read(self.path))))
        return [self._parsed(entry) for entry in entries]

    def _parsed(self, entry: str) -> Fact:
        mark = next((mark for mark in _MARKS if entry.startswith(mark)), "")
        return Fact(entry.removeprefix(mark), _MARKS.get(mark, self.private_by_default))

    def _written(self, fact: Fact) -> str:
        mark = next(mark for mark, private in _MARKS.items() if private == fact.private)
        return fact.text if self._parsed(fact.text) == fact else mark + fact.text

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Fact]]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_folder(self.path.parent):  # a dispatcher or a terminal chat may write too
            yield (facts := self._read())
            replace_file(self.path, self.text_of(facts))


def store(profile: Profile, caller: Caller, target: Target, *, in_private: bool) -> Store:
    settings, folder = profile.settings.memory, profile.home.path / "memories"
    if target == "memory":
        return Store(folder / "MEMORY.md", settings.memory_char_limit, in_private and caller.is_admin, False)
    is_owner = caller.id == OPERATOR.id or caller.id in settings.owner
    path = folder / "USER.md" if is_owner else folder / "users" / f"{quote(caller.id, safe='')}.md"
    return Store(path, settings.user_char_limit, in_private, True)


def targets(profile: Profile) -> list[Target]:
    """Those that are on."""
    settings = profile.settings.memory
    switches: dict[Target, bool] = {"memory": settings.memory_enabled, "user": settings.user_profile_enabled}
    return [target for target, is_on in switches.items() if is_on]


def check(profile: Profile, change: Change) -> None:
    if change.target not in targets(profile):
        raise Refusal("That memory is turned off.")
    if change.target == "memory" and not change.caller.is_admin:
        raise Refusal("Only an admin's requests may change the shared notes. Use the target `user`.")


def apply(profile: Profile, change: Change) -> int:
    check(profile, change)
    return store(profile, change.caller, change.target, in_private=change.in_private).apply(change)


def recalled(profile: Profile, caller: Caller, *, in_private: bool) -> str:
    headings = {"memory": "# Your notes", "user": "# About this user"}
    parts = []
    for target in targets(profile):
        try:
            text = listed(store(profile, caller, target, in_private=in_private).facts())
        except Refusal as refusal:
            text = f"[Left out. {refusal}]"
        if text:
            parts.append(f"{headings[target]}\n{text}")
    return "\n\n".join(parts)


def listed(facts: list[Fact]) -> str:
    return "\n".join(f"- {fact.text}" for fact in facts)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
