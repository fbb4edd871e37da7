"""Hermes offers one memory to everyone. Here each entry goes to those who may see it, by where it was learnt."""

import sqlite3
from collections import defaultdict
from pathlib import Path

from core.agent import memory
from core.agent.memory import Fact, Store, Target
from core.chat import access
from core.chat.vocabulary import OPERATOR, Caller, Role
from core.refusal import Refusal
from core.text import Phrase, code
from gateway.hermes import files
from gateway.hermes.history import calls_in
from gateway.hermes.move import Move, decoded, has_table, unreadable
from gateway.hermes.origins import Origins, Place

_FILES: dict[Target, str] = {"memory": "memories/MEMORY.md", "user": "memories/USER.md"}
_UNKNOWN = Place(OPERATOR.id, direct=True)


async def bring(move: Move, state: sqlite3.Connection, origins: Origins) -> None:
    entries = {target: _entries(move, name) for target, name in _FILES.items()}
    if entries["user"]:
        await _name_the_owner(move)
    learnt = _where_learnt(state, origins, {text for texts in entries.values() for text in texts})
    profile, stores = move.services.profile, defaultdict[Store, list[Fact]](list)
    for target, texts in entries.items():
        for text in texts:
            place = learnt.get(text, _UNKNOWN)
            person = OPERATOR if place.is_shared else Caller(place.owner, "", Role.ADMIN)
            stores[memory.store(profile, person, target, in_private=True)].append(Fact(text, place.direct))
    named = {str(store.path.relative_to(profile.home.path)): store.text_of(facts) for store, facts in stores.items()}
    await files.place(move, [(name, text.encode()) for name, text in named.items()])


def _entries(move: Move, name: str) -> list[str]:
    try:
        return [fact.text for fact in Store(Path(move.source, name), 0, True, False).facts()]
    except Refusal as refusal:
        move.leave(name, unreadable(refusal))
        return []


async def _name_the_owner(move: Move) -> None:
    settings = move.services.profile.settings
    if settings.memory.owner:
        return
    admins = {name: access.admins(settings, name, direct=True) for name, on in settings.platforms.items() if on.is_on}
    key = code("memory.owner")
    owner = [f"{name}:{user}" for name, users in admins.items() if len(users) == 1 for user in users]
    if owner and await files.edit_config(move, "memory.owner", owner):
        note = Phrase("USER.md is taken to be about {who}. {key} changes that.", who=", ".join(owner), key=key)
    else:
        note = Phrase("USER.md is used only in the terminal until {key} names your accounts.", key=key)
    move.report.notes.append(note)


def _where_learnt(state: sqlite3.Connection, origins: Origins, texts: set[str]) -> dict[str, Place]:
    """The first session in which each was saved."""
    found: dict[str, Place] = {}
    query = """SELECT tool_calls, s.* FROM messages m JOIN sessions s ON s.id = session_id
        WHERE instr(tool_calls, '"memory"') ORDER BY m.id"""
    for row in state.execute(query) if texts and has_table(state, "messages") else ():
        for call in calls_in(row):
            if call.name == "memory" and isinstance(arguments := decoded(call.arguments), dict):
                steps = arguments.get("operations")
                for step in steps if isinstance(steps, list) else [arguments]:
                    if isinstance(step, dict) and (text := str(step.get("content")).strip()) in texts:
                        found.setdefault(text, origins.place_of(row))
    return found
