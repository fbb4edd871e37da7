"""Hermes offers one memory to everyone. Here each entry goes to those who may see it, by where it was learnt."""

import sqlite3
from collections import defaultdict
from pathlib import Path

from core.agent import memory
from core.agent.memory import Fact, MemoryFile, MemoryTarget
from core.base.errors import UserError
from core.base.text import Phrase, code
from core.platforms.types import OPERATOR, Caller, Role
from core.sessions import authorization
from gateway.hermes import files
from gateway.hermes.migration import Migration, decode_json, has_table, unreadable_reason
from gateway.hermes.origins import SessionOrigin, SessionOrigins
from gateway.hermes.sessions import parse_tool_calls

_FILES: dict[MemoryTarget, str] = {"memory": "memories/MEMORY.md", "user": "memories/USER.md"}
_UNKNOWN_ORIGIN = SessionOrigin(OPERATOR.id, direct=True)


async def import_memories(move: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
    entries = {target: _read_facts(move, name) for target, name in _FILES.items()}
    if entries["user"]:
        await _set_memory_owner(move)
    learnt = _find_fact_origins(state, origins, {text for texts in entries.values() for text in texts})
    profile, stores = move.services.profile, defaultdict[MemoryFile, list[Fact]](list)
    for target, texts in entries.items():
        for text in texts:
            place = learnt.get(text, _UNKNOWN_ORIGIN)
            person = OPERATOR if place.is_shared else Caller(place.owner, "", Role.ADMIN)
            stores[memory.file_for(profile, person, target, in_private=True)].append(Fact(text, place.direct))
    named = {str(store.path.relative_to(profile.home.path)): store.serialize(facts) for store, facts in stores.items()}
    await files.copy_files(move, [(name, text.encode()) for name, text in named.items()])


def _read_facts(move: Migration, name: str) -> list[str]:
    try:
        return [fact.text for fact in MemoryFile(Path(move.source, name), 0, True, False).facts()]
    except UserError as error:
        move.report_skipped(name, unreadable_reason(error))
        return []


async def _set_memory_owner(move: Migration) -> None:
    settings = move.services.profile.settings
    if settings.memory.owner:
        return
    admins = {
        name: authorization.admin_ids(settings, name, direct=True)
        for name, on in settings.platforms.items()
        if on.is_active
    }
    key = code("memory.owner")
    owner = [f"{name}:{user}" for name, users in admins.items() if len(users) == 1 for user in users]
    if owner and await files.edit_config(move, "memory.owner", owner):
        note = Phrase("USER.md is taken to be about {who}. {key} changes that.", who=", ".join(owner), key=key)
    else:
        note = Phrase("USER.md is used only in the terminal until {key} names your accounts.", key=key)
    move.report.notes.append(note)


def _find_fact_origins(state: sqlite3.Connection, origins: SessionOrigins, texts: set[str]) -> dict[str, SessionOrigin]:
    """The first session in which each was saved."""
    found: dict[str, SessionOrigin] = {}
    query = """SELECT tool_calls, s.* FROM messages m JOIN sessions s ON s.id = session_id
        WHERE instr(tool_calls, '"memory"') ORDER BY m.id"""
    for row in state.execute(query) if texts and has_table(state, "messages") else ():
        for call in parse_tool_calls(row):
            if call.name == "memory" and isinstance(arguments := decode_json(call.arguments), dict):
                steps = arguments.get("operations")
                for step in steps if isinstance(steps, list) else [arguments]:
                    if isinstance(step, dict) and (text := str(step.get("content")).strip()) in texts:
                        found.setdefault(text, origins.resolve(row))
    return found
