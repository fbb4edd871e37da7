"""Gives the members' workspaces from Talaria 0.1 the names that commands in other audiences cannot guess."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from core.agent import prompt_context
from core.platforms.audience import Audience
from core.platforms.types import Caller, Role
from core.services import Services
from core.sessions import transcript
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from core.terminals import workspaces

log = logging.getLogger(__name__)


async def rename_old_workspaces(services: Services) -> None:
    """Rename those in which nothing depends on the old path. The folder moves last, so a crash only repeats this.

    A run that is still open may name its files, so its workspace waits for a later start. A virtual environment's
    scripts hold their own path, so a workspace with one keeps its name.
    """
    profile = services.profile
    for old in sorted(profile.home.path.glob("workspaces/people/*%3A*")):
        person = unquote(old.name)
        name = workspaces.workspace_name(Caller(person, "", Role.MEMBER), Audience.person(person))
        new = old.parents[1] / workspaces.with_secret_suffix(profile.home, name)
        if new.exists() or old.is_symlink() or await asyncio.to_thread(_has_virtual_environment, old):
            continue
        if await services.db.write(partial(_rename_in_sessions, person=person, old=old.resolve(), new=new.resolve())):
            try:
                _move_with_checkpoints(profile, old, new)
            except OSError as error:
                log.warning("%s stays where it is, because it cannot be moved: %s", old, error)


def _has_virtual_environment(folder: Path) -> bool:
    return any(folder.rglob("pyvenv.cfg"))


def _rename_in_sessions(tx: Tx, person: str, old: Path, new: Path) -> bool:
    """Rewrite the path in the person's transcripts. Returns False, and changes nothing, if they have an open run."""
    if tx.value("SELECT 1 FROM runs WHERE state != 'ended' AND json_extract(work, '$.caller.id') = ?", person):
        return False
    for (session,) in tx.all("SELECT id FROM sessions WHERE owner = ?", person):
        transcript.replace_text(tx, session, str(old), str(new))
    prompt_context.invalidate(tx, person=person)
    return True


def _move_with_checkpoints(profile: Profile, old: Path, new: Path) -> None:
    from core.terminals.snapshots import store_of

    if (old_store := store_of(profile, old)).path.exists():
        old_store.create(new.resolve())
        old_store.path.rename(store_of(profile, new).path)
    old.rename(new)
