"""Erases what is stored for a person: sessions, messages, jobs, cards, files, workspaces, memory, skills, sign-ins."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from core.agent import held_memories, memory, prompt_context
from core.base.errors import UserError
from core.base.text import Phrase, Text, code
from core.cron import firings
from core.history import kept
from core.kanban.cards import queries, rules
from core.kanban.cards.transaction import Board
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.maintenance.erase_sessions import EraseResult, erase
from core.maintenance.revoke_user import stop_user_work
from core.maintenance.session_files import remove_paths
from core.platforms.audience import Audience
from core.platforms.types import Caller, Role
from core.services import Services
from core.sessions import received_files, sessions
from core.sessions.sessions import Conversation, Session
from core.settings.profiles import Profile
from core.sharing import pending
from core.storage.sqlite import Tx
from core.terminals import stored_files, workspaces
from core.terminals.snapshots import store_of
from core.terminals.terminals import Terminals
from core.tools.browser.browsers import Browsers
from core.tools.mcp import sign_ins
from core.tools.mcp.servers import McpConnections, load_sdk
from core.tools.mcp.sign_ins import SignIn


async def erase_person(services: Services, person: str, progress: Callable[[Text], None]) -> EraseResult:
    """Stop a person's work and erase their things. What they gave to a room or to the team stays there.

    A session that several people write in is kept, with a warning, but the files that this person sent to it are not.
    """
    await stop_user_work(services, person)
    for name in services.home.profiles():
        await services.get(Browsers).stop(services.profiles.get(name), Audience.person(person))
    await _delete_cards(services, person)
    sent = await services.db.read(partial(received_files.list_sent_by, home=services.home, sender=person))
    paths = [path for name in services.home.profiles() for path in _paths_of(services.profiles.get(name), person)]
    job_output = await services.db.read(partial(firings.output_folders_of, services, owner=person))
    warnings = await asyncio.to_thread(remove_paths, [*sent, *paths, *job_output])
    found = await services.db.read(partial(_list_sessions, person=person))
    warnings += await _delete_remote_files(services, person, sent)
    warnings += await _revoke_sign_ins(services, person)
    own = [session.id for session in found if not _is_shared(session)]
    erased = await erase(services, own, keep_current=False, progress=progress)
    await services.db.write(partial(_delete_rows, services, person))
    await services.db.truncate_wal()
    erased.warnings += warnings
    erased.warnings += (
        Phrase("{id} was kept, because other people write in it too.", id=code(session.id))
        for session in filter(_is_shared, found)
    )
    return erased


async def _delete_remote_files(services: Services, person: str, sent: Sequence[Path]) -> list[Text]:
    """Empty the person's workspaces on remote machines, and delete the copies there of their stored files."""
    caller, private, warnings = Caller(person, "", Role.MEMBER), Audience.person(person), list[Text]()
    for name, audience in await services.db.read(partial(_list_places, person=person)):
        name = name or services.home.profile
        if name not in services.home.profiles() or not stored_files.is_copied(profile := services.profiles.get(name)):
            continue
        stored = [workspaces.audience_folder(profile, private), workspaces.output_folder(profile, caller, audience)]
        stored += [path for path in sent if path.is_relative_to(workspaces.audience_folder(profile, audience))]
        try:
            files = await services.get(Terminals).files(profile, caller, audience)
            await stored_files.delete_workspace(files)
            for path in stored:
                await stored_files.delete_copy(profile, files, path)
        except UserError as error:
            warnings.append(Phrase("A copy on the remote machine could not be removed: {cause}", cause=error.text))
    return warnings


async def _revoke_sign_ins(services: Services, person: str) -> list[Text]:
    """Have the person's own MCP tokens revoked, and return a warning for each server that did not do so."""
    return [
        Phrase("Signed out of {name}. It did not revoke the tokens, so also remove Talaria there.", name=each.server)
        for each in await services.db.read(partial(sign_ins.list_owned_by, owner=Audience.person(person)))
        if not await _revoke(services, each)
    ]


async def _revoke(services: Services, sign_in: SignIn) -> bool:
    """Return whether the server revoked the tokens. Any profile may be the one that names that server."""
    await load_sdk()
    from core.tools.mcp import oauth  # loads mcp

    for profile in map(services.profiles.get, services.home.profiles()):
        if (settings := profile.settings.mcp_servers.get(sign_in.server)) and settings.url == sign_in.url:
            services.get(McpConnections).disconnect_stale(profile)
            return await oauth.revoke(services.get(McpConnections).get(profile, sign_in.server, sign_in.owner))
    return False


def _list_places(tx: Tx, person: str) -> set[tuple[str, Audience]]:
    """Return each profile and audience in which the person has had a run, and so may have a workspace."""
    query = """SELECT DISTINCT json_extract(work, '$.profile'), session FROM runs
        WHERE json_extract(work, '$.caller.id') = ?"""
    return {(profile or "", sessions.get(tx, session).audience) for profile, session in tx.all(query, person)}


async def _delete_cards(services: Services, person: str) -> None:
    boards = services.get(BoardService)
    if boards.store.exists:
        board = Board(boards.store, DEFAULT_BOARD)
        # The files go before the rows that lead to them, so that an interrupted erasure can be repeated.
        for card in await board.read(queries.owned_by, person):
            await asyncio.to_thread(boards.folders.delete_files, card.board, card.id)
        for card in await board.write(rules.delete_all, person):  # a worker may have written since
            await asyncio.to_thread(boards.folders.delete_files, card.board, card.id)


def _list_sessions(tx: Tx, person: str) -> list[Session]:
    """Return the sessions that the person started or had a turn in."""
    query = """SELECT * FROM sessions WHERE owner = ?1
        OR id IN (SELECT session FROM runs WHERE json_extract(work, '$.caller.id') = ?1)"""
    return list(map(sessions.from_row, tx.all(query, person)))


def _is_shared(session: Session) -> bool:
    if session.audience.is_person or session.conversation is None:
        return False
    return not Conversation.from_key(session.conversation).is_personal


def _delete_rows(services: Services, person: str, tx: Tx) -> None:
    firings.remove_jobs_of(services, tx, person)
    received_files.delete_sent_by(tx, person)
    kept.delete_written_by(tx, person)
    held_memories.delete_all(tx, person)
    pending.delete_all(tx, person)
    sign_ins.delete_for_person(tx, person)
    prompt_context.invalidate(tx, person=person)


def _paths_of(profile: Profile, person: str) -> Iterator[Path]:
    """Yield the person's files and folders in one profile. The admins' workspace in a room is not theirs alone."""
    private, caller = Audience.person(person), Caller(person, "", Role.MEMBER)
    yield workspaces.audience_folder(profile, private)
    yield workspaces.browser_folder(profile, private)
    yield from (file.path for file in (memory.notes_file(profile, private), *memory.all_facts_files(profile, person)))
    for audience in (private, *workspaces.list_rooms(profile)):
        workspace = workspaces.workspace_of(profile, caller, audience)
        yield from (store_of(profile, workspace).path, workspace)
        yield workspaces.private_folder(profile, caller, audience)
        yield workspaces.output_folder(profile, caller, audience)
