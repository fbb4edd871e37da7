"""The part of the system prompt that the agent itself can change: project files, memory and skills.

It is kept as the session first saw it until the session is compressed, so that the provider's prompt cache holds.
"""

import asyncio
import json

from core.agent import memory, project, skills
from core.agent.skills import Skills
from core.agent.turn import Turn
from core.refusal import Refusal
from core.storage.sqlite import Tx
from core.tools.kit import Kit
from core.tools.selection import platform_of


async def of(turn: Turn, kit: Kit, cap: int) -> str:
    work, settings, db = turn.work, turn.profile.settings, turn.services.db
    with_skills = "skill_view" in kit.tools
    who = (turn.profile.name, turn.caller.role, turn.in_private, turn.caller.id in settings.memory.owner)
    what = (work.bare, work.workspace or settings.terminal.cwd, work.skills, with_skills, memory.targets(turn.profile))
    library = (settings.skills.external_dirs, settings.skills.disabled, settings.skills.platform_disabled)
    key = (turn.session.id, turn.caller.id, json.dumps([*who, *what, *library, cap]))
    for (text,) in await db.all("SELECT text FROM backgrounds WHERE session = ? AND person = ? AND terms = ?", *key):
        return str(text)
    text = turn.services.secrets.mask(await _gather(turn, with_skills, cap))
    store = "REPLACE INTO backgrounds SELECT id, ?2, ?3, ?4 FROM sessions WHERE id = ?1"
    turn.services.tasks.start(db.run(store, *key, text))  # the answer need not wait for the disk
    return text


def renew(tx: Tx, *, session: str = "", person: str = "") -> None:
    """Have it made afresh for a session, for a person's sessions, or with neither, for all."""
    if session:
        tx.run("DELETE FROM backgrounds WHERE session = ?", session)
    else:
        tx.run("DELETE FROM backgrounds WHERE ? IN ('', person)", person)


async def _gather(turn: Turn, with_skills: bool, cap: int) -> str:
    profile, work, library, parts = turn.profile, turn.work, turn.services.get(Skills), []
    if not work.bare:
        parts += [await project.context(turn, cap), memory.recalled(profile, turn.caller, in_private=turn.in_private)]
    if with_skills:
        parts.append(skills.index(await library.available(profile, platform_of(work))))
    for name in work.skills:
        try:
            parts.append(await asyncio.to_thread((await library.get(profile, platform_of(work), name)).instructions))
        except Refusal as refusal:
            parts.append(f"[A skill was asked for but is left out. {refusal}]")
    return "\n\n".join(filter(None, parts))
