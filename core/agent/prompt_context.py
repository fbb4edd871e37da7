"""Builds the part of the system prompt that can change by itself: project files, memory, skills and the situation.

It is cached for each session until the session is compressed, so that the provider's prompt cache stays valid.
"""

import asyncio
import json

from core.agent import memory, project, situation, skills
from core.agent.skills import SkillLibrary
from core.base.errors import UserError
from core.runs.execution import Execution
from core.storage.sqlite import Tx
from core.terminals import stored_files
from core.tools.selection import platform_of
from core.tools.turn_tools import TurnTools

MAX_SHARED_FILES = 30


async def load_context(execution: Execution, tools: TurnTools, max_chars: int) -> str:
    """Return the cached text for this session and caller, or build it if there is none for the current settings."""
    spec, settings, db = execution.spec, execution.profile.settings, execution.services.db
    with_skills = "skill_view" in tools.builtin
    caller_inputs = (
        execution.profile.name,
        execution.caller.role,
        execution.audience.key,
        execution.effective.timezone,
        execution.caller.id in settings.memory.owner,
    )
    run_inputs = (
        spec.bare,
        spec.workspace or settings.terminal.cwd,
        spec.skills,
        with_skills,
        sorted(tools.builtin),
        (settings.terminal.backend, settings.terminal.sandbox, settings.terminal.open_network),
        memory.enabled_targets(execution.profile),
        situation.describe_repos(execution, tools),
    )
    skill_inputs = (settings.skills.external_dirs, settings.skills.disabled, settings.skills.platform_disabled)
    inputs = json.dumps([*caller_inputs, *run_inputs, *skill_inputs, max_chars])
    key = (execution.session.id, execution.caller.id, inputs)
    is_first_message = len(execution.entries) == 1  # so the model has not answered a prompt that must stay the same
    query = "SELECT text FROM backgrounds WHERE session = ? AND person = ? AND terms = ?"
    if not is_first_message and (cached := await db.all(query, *key)):
        return str(cached[0]["text"])
    # The situation comes last, because it differs most between sessions.
    parts = (await _build_context(execution, with_skills, max_chars), await situation.describe(execution, tools))
    text = execution.services.secrets.mask("\n\n".join(filter(None, parts)))
    # Selecting from `sessions` stores nothing if the session has been deleted in the meantime.
    store = "REPLACE INTO backgrounds SELECT id, ?2, ?3, ?4 FROM sessions WHERE id = ?1"
    execution.services.tasks.start(db.run(store, *key, text))  # the answer need not wait for the disk
    return text


def invalidate(tx: Tx, *, session: str = "", person: str = "") -> None:
    """Drop the cached text of one session, or of one person's sessions, or with neither argument, of all sessions."""
    if session:
        tx.run("DELETE FROM backgrounds WHERE session = ?", session)
    else:
        tx.run("DELETE FROM backgrounds WHERE ? IN ('', person)", person)


async def _build_context(execution: Execution, with_skills: bool, max_chars: int) -> str:
    profile, spec = execution.profile, execution.spec
    library = execution.services.get(SkillLibrary)
    parts = []
    if not spec.bare:
        parts += [
            await project.load_project_context(execution, max_chars),
            memory.format_for_prompt(profile, execution.caller, execution.audience),
            _format_shared_files(execution),
        ]
    if with_skills:
        parts.append(skills.format_index(await library.available(profile, execution.audience, platform_of(spec))))
    return "\n\n".join(filter(None, (*parts, await load_skills(execution))))


async def load_skills(execution: Execution) -> str:
    """Return the instructions of the skills that the run starts with."""
    profile, spec = execution.profile, execution.spec
    library, parts = execution.services.get(SkillLibrary), []
    for name in spec.skills:
        try:
            skill = await library.get(profile, execution.audience, platform_of(spec), name)
            parts.append(await asyncio.to_thread(skill.instructions, profile, execution.caller, execution.audience))
        except UserError as error:
            parts.append(f"[A skill was asked for but is left out. {error}]")
    return "\n\n".join(filter(None, parts))


def _format_shared_files(execution: Execution) -> str:
    folders = [stored_files.shared_folder(execution.profile, owner) for owner in execution.audience.readable]
    listed = [(folder, sorted(file.name for file in folder.glob("*"))) for folder in folders if folder.is_dir()]
    return "\n".join(
        f"Shared files, in {stored_files.path_on_machine(execution.profile, '~', folder)}: " + _list_names(names)
        for folder, names in listed
        if names
    )


def _list_names(names: list[str]) -> str:
    listed, left_out = ", ".join(names[:MAX_SHARED_FILES]), len(names) - MAX_SHARED_FILES
    return f"{listed}, and {left_out} more" if left_out > 0 else listed
