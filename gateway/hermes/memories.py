"""Imports memories.

Hermes shows one memory to everyone. Here each fact goes only to those who may see it, judged by the session in which it
was saved.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from core.agent import memory
from core.agent.memory import MemoryFile, MemoryTarget
from core.base.errors import UserError
from core.base.text import Phrase, code
from core.platforms.audience import TERMINAL
from core.platforms.types import OPERATOR
from core.sessions import authorization
from core.settings.profiles import Profile
from gateway.hermes import files
from gateway.hermes.migration import HermesRecord, Migration, decode_json, has_table, unreadable_reason
from gateway.hermes.origins import SessionOrigin, SessionOrigins
from gateway.hermes.sessions import parse_tool_calls

_FILES: dict[MemoryTarget, str] = {"memory": "memories/MEMORY.md", "user": "memories/USER.md"}
_UNKNOWN_ORIGIN = SessionOrigin(OPERATOR.id, direct=True)


async def import_memories(migration: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
    texts_by_target = {target: _read_facts(migration, name) for target, name in _FILES.items()}
    if texts_by_target["user"]:
        await _set_memory_owner(migration)
    fact_origins = _find_fact_origins(state, origins, {text for texts in texts_by_target.values() for text in texts})
    profile, texts_by_path = migration.services.profile, defaultdict[Path, list[str]](list)
    for target, texts in texts_by_target.items():
        for text in texts:
            file = _file_for(profile, target, fact_origins.get(text, _UNKNOWN_ORIGIN))
            texts_by_path[file.path.relative_to(profile.home.path)].append(text)
    contents = [(str(path), memory.serialize(texts).encode()) for path, texts in texts_by_path.items()]
    await files.copy_files(migration, contents)
    if contents:
        note = Phrase(
            "Each note is shown only where it was saved, or else to admins in private. {command} shares one.",
            command=code("/share note WORDS"),
        )
        migration.report.notes.append(note)


def _file_for(profile: Profile, target: MemoryTarget, origin: SessionOrigin) -> MemoryFile:
    if target == "memory" and origin.audience == TERMINAL:
        return memory.admins_file(profile, OPERATOR.id)
    return memory.file_for(profile, OPERATOR.id if origin.is_shared else origin.owner, target, origin.audience)


def _read_facts(migration: Migration, name: str) -> list[str]:
    file = MemoryFile(Path(migration.source, name), limit=0, audience=TERMINAL)
    try:
        return file.read()
    except UserError as error:
        migration.report_skipped(name, unreadable_reason(error))
        return []


async def _set_memory_owner(migration: Migration) -> None:
    """Set `memory.owner`, whom `USER.md` is about, to the admin of each platform where Hermes has only one."""
    settings = migration.services.profile.settings
    if settings.memory.owner:
        return
    with_several = {person.partition(":")[0] for person in authorization.listed_members(settings)}
    admins = {
        name: authorization.admin_ids(settings, name, direct=True)
        for name, section in settings.platforms.items()
        if section.is_active and name not in with_several
    }
    key = code("memory.owner")
    owner = [f"{name}:{user}" for name, users in admins.items() if len(users) == 1 for user in users]
    if owner and await files.edit_config(migration, "memory.owner", owner):
        note = Phrase("USER.md is taken to be about {who}. {key} changes that.", who=", ".join(owner), key=key)
    else:
        note = Phrase("USER.md is used only in the terminal until {key} names your accounts.", key=key)
    migration.report.notes.append(note)


def _find_fact_origins(state: sqlite3.Connection, origins: SessionOrigins, texts: set[str]) -> dict[str, SessionOrigin]:
    """Map each of `texts` to the origin of the first session that saved it with the memory tool."""
    if not texts or not has_table(state, "messages"):
        return {}
    found: dict[str, SessionOrigin] = {}
    query = """SELECT tool_calls, s.* FROM messages m JOIN sessions s ON s.id = session_id
        WHERE instr(tool_calls, '"memory"') ORDER BY m.id"""
    for row in state.execute(query):
        for text in _saved_texts(row):
            if text in texts:
                found.setdefault(text, origins.resolve(row))
    return found


def _saved_texts(message: HermesRecord) -> Iterator[str]:
    """Yield the texts that a message passed to the memory tool."""
    for call in parse_tool_calls(message):
        if call.name == "memory" and isinstance(arguments := decode_json(call.arguments), dict):
            operations = arguments.get("operations")
            if not isinstance(operations, list):
                operations = [arguments]
            yield from (str(item.get("content")).strip() for item in operations if isinstance(item, dict))
