"""The part of the system prompt that the agent itself can change: project files, memory and skills.

It is kept as the session first saw it until the session is compressed, so that the provider's prompt cache holds.
"""

import asyncio
import json

from core.agent import memory, project, skills
from core.agent.skills import SkillLibrary
from core.base.errors import UserError
from core.runs.execution import Execution
from core.storage.sqlite import Tx
from core.tools.selection import platform_of
from core.tools.turn_tools import TurnTools


async def load_context(execution: Execution, tools: TurnTools, cap: int) -> str:
    spec, settings, db = execution.spec, execution.profile.settings, execution.services.db
    with_skills = "skill_view" in tools.builtin
    who = (
        execution.profile.name,
        execution.caller.role,
        execution.is_private,
        execution.caller.id in settings.memory.owner,
    )
    what = (
        spec.bare,
        spec.workspace or settings.terminal.cwd,
        spec.skills,
        with_skills,
        memory.enabled_targets(execution.profile),
    )
    library = (settings.skills.external_dirs, settings.skills.disabled, settings.skills.platform_disabled)
    key = (execution.session.id, execution.caller.id, json.dumps([*who, *what, *library, cap]))
    for (text,) in await db.all("SELECT text FROM backgrounds WHERE session = ? AND person = ? AND terms = ?", *key):
        return str(text)
    text = execution.services.secrets.mask(await _build_context(execution, with_skills, cap))
    store = "REPLACE INTO backgrounds SELECT id, ?2, ?3, ?4 FROM sessions WHERE id = ?1"
    execution.services.tasks.start(db.run(store, *key, text))  # the answer need not wait for the disk
    return text


def invalidate(tx: Tx, *, session: str = "", person: str = "") -> None:
    """Have it made afresh for a session, for a person's sessions, or with neither, for all."""
    if session:
        tx.run("DELETE FROM backgrounds WHERE session = ?", session)
    else:
        tx.run("DELETE FROM backgrounds WHERE ? IN ('', person)", person)


async def _build_context(execution: Execution, with_skills: bool, cap: int) -> str:
    profile, spec, library, parts = execution.profile, execution.spec, execution.services.get(SkillLibrary), []
    if not spec.bare:
        parts += [
            await project.load_project_context(execution, cap),
            memory.format_for_prompt(profile, execution.caller, in_private=execution.is_private),
        ]
    if with_skills:
        parts.append(skills.format_index(await library.available(profile, platform_of(spec))))
    for name in spec.skills:
        try:
            parts.append(await asyncio.to_thread((await library.get(profile, platform_of(spec), name)).instructions))
        except UserError as refusal:
            parts.append(f"[A skill was asked for but is left out. {refusal}]")
    return "\n\n".join(filter(None, parts))
