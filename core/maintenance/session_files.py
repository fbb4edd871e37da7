"""Deletes the files that belong to sessions: received files, the web chat's files, saved tool output and job output."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path

from core.base.errors import UserError
from core.base.files import remove_folder
from core.base.text import Phrase, Text
from core.cron import firings
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.runs import rows
from core.services import Services
from core.sessions import sessions, web_messages
from core.storage.sqlite import Tx
from core.terminals import stored_files
from core.terminals.terminals import Terminals


async def delete(services: Services, session_ids: Sequence[str]) -> list[Text]:
    """Delete these sessions' files, and return a warning for each that could not be deleted."""
    folders = await asyncio.to_thread(_find_folders, services, session_ids)
    warnings = [warning for folder in folders for warning in await _delete_remote_copies(services, folder)]
    job_output = await services.db.write(lambda tx: firings.erase_output(services, tx, session_ids))
    shown = await services.db.read(lambda tx: web_messages.list_files(tx, services.home, session_ids))
    return warnings + await asyncio.to_thread(remove_paths, [*folders, *job_output, *shown])


def remove_paths(paths: Iterable[Path]) -> list[Text]:
    """Delete files and folders, and return a warning for each that could not be deleted."""
    failures: list[Text] = []
    for path in paths:
        try:
            if path.is_dir() and not path.is_symlink():
                remove_folder(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            failures.append(Phrase("Cannot remove {path}: {cause}.", path=str(path), cause=error.strerror or ""))
    return failures


def _find_folders(services: Services, session_ids: Sequence[str]) -> list[Path]:
    """Return the sessions' folders of stored files. A session that was resumed in private has them in two audiences."""
    homes = [services.home.for_profile(name) for name in services.home.profiles()]
    parents = [
        parent for home in homes for parent in (*home.path.glob("audiences/*/received"), *home.tool_output.glob("*"))
    ]
    return [parent / session for parent in parents for session in session_ids if (parent / session).is_dir()]


async def _delete_remote_copies(services: Services, folder: Path) -> list[Text]:
    """Delete a session's folder from each remote machine that the session's runs used."""

    def read(tx: Tx) -> tuple[Audience, set[tuple[str, Caller]]]:
        specs = (rows.from_row(row).spec for row in tx.all("SELECT * FROM runs WHERE session = ?", folder.name))
        users = {(spec.profile or services.home.profile, spec.caller) for spec in specs}
        return sessions.get(tx, folder.name).audience, users

    audience, users = await services.db.read(read)
    try:
        for name, caller in users:
            profile = services.profiles.get(name)
            if stored_files.is_copied(profile) and folder.is_relative_to(profile.home.path):
                files = await services.get(Terminals).files(profile, caller, audience)
                await stored_files.delete_copy(profile, files, folder)
    except UserError as error:
        return [Phrase("A copy on the remote machine could not be removed: {cause}", cause=error.text)]
    return []
