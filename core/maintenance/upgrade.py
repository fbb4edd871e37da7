"""Finishes the upgrade of a home that Talaria 0.1 wrote: moves files to their audiences, and tells the admins.

A file moves only if a transcript shows whose it is. Every step can be repeated, so a crash loses nothing.
"""

import asyncio
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from core.agent.skills import SKILL_FILE
from core.base.errors import UserError
from core.base.loose_json import parse_json_object
from core.base.text import Phrase, code, lines
from core.delivery.outbox import Outbox
from core.models.messages import Assistant, ToolResult, User
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Post
from core.runs import rows
from core.runs.choices import profile_of
from core.runs.run import RunSpec
from core.services import Services
from core.sessions import received_files, transcript
from core.sessions.admins import admin_chats
from core.settings.profiles import Profile
from core.storage import records
from core.storage.sqlite import Tx
from core.terminals import stored_files, workspaces
from core.tools.turn_tools import unwrap_call

log = logging.getLogger(__name__)

_ATTACHMENT = re.compile(r"Attached, and saved as ([^\n]*?/attachments/(\d+-\d+)/([\w.+-]+))")
_TOOL_OUTPUT = re.compile(r"The whole is in (?:the workspace, in )?((?:[^\n]*?/)?\.tool-output/([\w-]+\.txt))")
_SAVE_SECONDS = 3600  # a file that was modified later than this after its message is no longer what was posted


class _Mention(NamedTuple):
    """A transcript entry that names a file, with the run that wrote it."""

    body: str
    at: float
    session: str
    audience: Audience
    spec: RunSpec
    profile: Profile

    @property
    def workspace(self) -> Path:
        """The workspace that its run had in 0.1."""
        caller = self.spec.caller
        if caller.is_admin:
            return workspaces.named_workspace(self.profile) or workspaces.main_folder(self.profile)
        return workspaces.workspace_of(self.profile, caller, Audience.person(caller.id))


class _Move(NamedTuple):
    source: Path
    target: Path
    mention: _Mention
    old_text: str = ""  # how the transcript names the file
    is_received: bool = False


async def move_files(services: Services) -> None:
    """Move received files, saved tool output and the skills that the agent wrote, unless that has been done."""
    if not await services.db.all("SELECT 1 FROM upgrade_steps WHERE name = 'move_files'"):
        return
    for find in (_find_attachments, _find_tool_output, _find_skills):
        for move in await services.db.read(partial(_list_moves, services, find), slow=True):
            if await asyncio.to_thread(_move, move):
                await services.db.write(partial(_record_move, services, move))
    await services.db.run("DELETE FROM upgrade_steps WHERE name = 'move_files'")


def tell_admins(services: Services, tx: Tx) -> None:
    """Tell the admins once what has become narrower, and how to share it again."""
    if not tx.value("SELECT 1 FROM upgrade_steps WHERE name = 'tell_admins'") or not (
        chats := admin_chats(services, tx)
    ):
        return
    notice = lines(
        Phrase("Talaria now keeps each person's and each room's things apart. Nothing was deleted."),
        Phrase(
            "The agent's old notes are shown only to admins in private, and each skill that it wrote only where it was "
            "written. {notes} and {skill} share them with the team.",
            notes=code("/share note"),
            skill=code("/share skill NAME"),
        ),
        Phrase(
            "Each chat has a new workspace. Admins can read the old one, {folder}, in private. To work there in every "
            "chat again, set {key} to that path.",
            folder=code(str(workspaces.main_folder(services.profile))),
            key=code("terminal.cwd"),
        )
        if services.profile.settings.terminal.cwd == "."
        else None,
    )
    for to in chats:
        services.get(Outbox).put(tx, to, Post(notice))
    tx.run("DELETE FROM upgrade_steps WHERE name = 'tell_admins'")


def _list_moves(services: Services, find: Callable[[Services, Tx], Iterator[_Move]], tx: Tx) -> list[_Move]:
    return list(find(services, tx))


def _mentions(services: Services, tx: Tx, kind: str, text: str) -> Iterator[_Mention]:
    """Yield the entries of one kind that contain the text, oldest first."""
    query = """SELECT body, at, e.session, e.run, audience FROM entries e JOIN sessions s ON s.id = e.session
        WHERE kind = ? AND NOT copied AND instr(body, ?) ORDER BY e.id"""
    for body, at, session, run_id, audience in tx.all(query, kind, text):
        if run_id is None or (run := rows.get(tx, run_id)) is None:
            continue
        try:
            profile = profile_of(services, run)
        except UserError:  # it was deleted, with its files
            continue
        yield _Mention(body, at, session, Audience.from_key(audience), run.spec, profile)


def _find_attachments(services: Services, tx: Tx) -> Iterator[_Move]:
    for mention in _mentions(services, tx, "user", "/attachments/"):
        message = records.load(User, mention.body)
        folder = stored_files.received_folder(mention.profile, mention.audience, mention.session)
        for old_text, subfolder, name in _ATTACHMENT.findall(message.preface + "\n" + message.text):
            source = mention.workspace / "attachments" / subfolder / name
            yield _Move(source, folder / subfolder / name, mention, old_text, is_received=True)


def _find_tool_output(services: Services, tx: Tx) -> Iterator[_Move]:
    for kind in ("result", "user"):  # a subagent's summary may come as either
        for mention in _mentions(services, tx, kind, ".tool-output/"):
            folder = workspaces.output_folder(mention.profile, mention.spec.caller, mention.audience) / mention.session
            workspace = Path(mention.spec.workspace or mention.workspace)
            for old_text, name in _TOOL_OUTPUT.findall(mention.body):
                yield _Move(workspace / ".tool-output" / name, folder / name, mention, old_text)


def _find_skills(services: Services, tx: Tx) -> Iterator[_Move]:
    """Find the skills that the agent created, newest first. One that it only edited was installed for the team."""
    saved = {
        (mention.session, result.call_id)
        for mention in _mentions(services, tx, "result", f"/{SKILL_FILE}.")
        if not (result := records.load(ToolResult, mention.body)).failed
    }
    for mention in reversed(list(_mentions(services, tx, "assistant", "skill_manage"))):
        for call in map(unwrap_call, records.load(Assistant, mention.body).calls):
            arguments = parse_json_object(call.arguments) or {}
            if (
                call.name == "skill_manage"
                and arguments.get("action") == "create"
                and (mention.session, call.id) in saved
            ):
                name = arguments["name"]
                target = workspaces.skills_folder(mention.profile, mention.audience) / name
                yield _Move(workspaces.skills_folder(mention.profile, TEAM) / name, target, mention)


def _move(move: _Move) -> bool:
    """Move a file or folder, and return whether it is at its target now."""
    source = move.source
    try:
        # A command may have put a link in its place, which could lead to anything.
        is_plain = source.exists() and not any(path.is_symlink() for path in (source, *source.parents[:2]))
        if not is_plain:
            return move.target.exists()  # it was moved just before a crash
        is_changed = move.is_received and source.stat().st_mtime > move.mention.at + _SAVE_SECONDS
        if is_changed and not move.mention.audience.is_person:
            return False
        move.target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if source.is_dir():
            source.rename(move.target)
        else:
            _move_file(source, move.target)
    except OSError as error:
        log.warning("%s stays where it is, because it cannot be moved: %s", source, error)
        return False
    return True


def _move_file(source: Path, target: Path) -> None:
    """Move a file, perhaps to another file system, so that `target` is never incomplete."""
    draft = target.with_name(f".draft-{target.name}")
    shutil.copy2(source, draft)
    draft.chmod(0o444)
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.rename(target)
    source.unlink()


def _record_move(services: Services, move: _Move, tx: Tx) -> None:
    session = move.mention.session
    if move.old_text:
        transcript.replace_text(tx, session, move.old_text, str(move.target))
    if move.is_received:
        received_files.record(tx, services.home, move.target, session, move.mention.spec.caller.id)
