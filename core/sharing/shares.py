"""Finds what a person asked to share, checks that they may, and moves it."""

import asyncio
import hashlib
import posixpath
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from core.agent import documents, memory
from core.agent.memory import MemoryTarget
from core.agent.skills import SKILL_FILE, Skill, SkillLibrary
from core.base.errors import UserError, admin_required_error
from core.base.files import report_write_errors
from core.base.text import Phrase, Text, block, code, join_text, lines
from core.commands.command import CommandContext
from core.kanban.cards import attachments, queries, rules
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Address
from core.runs import rows
from core.sessions import room_agent
from core.sessions.membership import is_in_room
from core.settings.profiles import Profile
from core.sharing.pending import ShareRequest
from core.terminals import stored_files
from core.terminals.terminals import Terminals
from core.terminals.workspaces import skills_folder

# The keys under which a card's events hold someone's words. The others hold ids, counts and states.
_EVENT_TEXT_KEYS = ("summary", "reason", "note", "text", "error", "cause", "filename")


@dataclass(frozen=True)
class Share:
    """Something that is ready to be shared."""

    label: str  # names it in the audit log, without its contents
    preview: Text
    content: bytes  # everything that the recipients will be able to read
    move: Callable[[], Awaitable[object]]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


async def prepare(ctx: CommandContext, request: ShareRequest) -> Share:
    """Find what the request names in the caller's audience. Raises `UserError` if it cannot be shared."""
    if request.to == ctx.audience:
        raise UserError("That is where it is already.")
    # An admin manages every room, but a member reaches only their own.
    if request.to != TEAM and not (ctx.caller.is_admin or await is_in_room(ctx.services, ctx.caller.id, request.to)):
        raise UserError("You can share only with a room that you and the bot are in.")
    if request.to == TEAM and request.kind in ("note", "skill") and not ctx.caller.is_admin:
        raise admin_required_error()
    recipients = await _recipient_profiles(ctx, request.to)
    match request.kind:
        case "note" | "fact":
            share = _prepare_memory(ctx, request, recipients, "memory" if request.kind == "note" else "user")
        case "skill":
            share = await _prepare_skill(ctx, request, recipients)
        case "file":
            share = await _prepare_file(ctx, request, recipients)
        case "card":
            share = await _prepare_card(ctx, request)
    await asyncio.to_thread(ctx.services.secrets.check_file, share.label, share.content)
    return share


async def _recipient_profiles(ctx: CommandContext, to: Audience) -> list[Profile]:
    """Return the profiles in which a shared thing is stored.

    A room gets it in the profile that answers there. The team gets it in the gateway's profile, and in the one that it
    comes from, so that a room with a profile of its own does not lose it.
    """
    if to != TEAM:
        server = await ctx.services.db.read(partial(rows.last_server, audience=to))  # a route may name only that
        return [room_agent.profile_at(ctx.services, replace(Address.parse(to.id), server=server))]
    return list({profile.name: profile for profile in (ctx.services.profile, ctx.profile)}.values())


def _prepare_memory(
    ctx: CommandContext, request: ShareRequest, recipients: list[Profile], target: MemoryTarget
) -> Share:
    """Take the entry that has the request's words, or with no words, every entry that the recipients cannot read."""
    visible = memory.visible_facts(ctx.profile, ctx.caller, target, ctx.audience)
    facts = [fact for fact in visible if not request.to.can_read(fact.file.audience)]
    if not facts:
        raise UserError("There is nothing here to share.")
    if request.name:
        facts = [memory.find_unique(facts, request.name)]

    def move() -> None:
        # Adding comes first, so that a crash or a full file loses nothing.
        for recipient in recipients:
            memory.file_for(recipient, ctx.caller.id, target, request.to).update(add=[fact.text for fact in facts])
        for fact in facts:
            fact.file.update(remove=[fact.text])

    text = memory.format_facts(facts)
    return Share(request.kind, block(text), text.encode(), partial(asyncio.to_thread, move))


async def _prepare_skill(ctx: CommandContext, request: ShareRequest, recipients: list[Profile]) -> Share:
    profile, library = ctx.profile, ctx.services.get(SkillLibrary)
    if not (ctx.caller.is_admin or ctx.audience.is_person):  # the room would lose it
        raise admin_required_error()
    if not (found := await library.find_editable(profile, [ctx.audience], request.name)):
        raise UserError("No skill named {name} was written here.", name=request.name)
    skill, _ = found
    targets = []
    for recipient in recipients:
        targets.append(target := skills_folder(recipient, request.to) / skill.folder.name)
        if target.exists() or await library.find_editable(recipient, [request.to], skill.name):
            raise UserError("They already have one named {name}.", name=skill.name)
    texts = await asyncio.to_thread(_read_skill, skill)
    preview = lines(*(lines(code(name), block(text)) for name, text in texts.items()))
    move = partial(asyncio.to_thread, _move_folder, skill.folder, targets)
    return Share(f"skill {skill.name}", preview, repr(texts).encode(), move)


def _read_skill(skill: Skill) -> dict[str, str]:
    """Return the text of each of a skill's files by name, `SKILL.md` first. The agent writes only text files."""
    names = {str(path.relative_to(skill.folder)) for path in skill.folder.rglob("*") if path.is_file()}
    return {name: documents.read(skill.file(name)) for name in (SKILL_FILE, *sorted(names - {SKILL_FILE}))}


def _move_folder(folder: Path, targets: list[Path]) -> None:
    """Move a folder to the last of the targets, and copy it to the others."""
    for target in targets:
        with report_write_errors(target):
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if target == targets[-1]:
                folder.rename(target)
            else:
                shutil.copytree(folder, target, symlinks=True)


async def _prepare_file(ctx: CommandContext, request: ShareRequest, recipients: list[Profile]) -> Share:
    """Take a file that the caller's agent can read here. The recipients get a read-only copy."""
    files = await ctx.services.get(Terminals).files(ctx.profile, ctx.caller, ctx.audience)
    content, path = await files.read(request.name), await files.resolve(request.name)
    name = posixpath.basename(path)
    targets = [stored_files.shared_folder(profile, request.to) / name for profile in recipients]
    if any(target.exists() for target in targets):
        raise UserError("They already have one named {name}.", name=name)

    def copy() -> None:
        for target in targets:
            stored_files.write(target, content)

    preview = join_text(" · ", (code(path), Phrase("{count} bytes", count=f"{len(content):,}")))
    return Share(f"file {name}", preview, content, partial(asyncio.to_thread, copy))


async def _prepare_card(ctx: CommandContext, request: ShareRequest) -> Share:
    """Take a card with the other steps of its plan, which move together."""
    card_id, actor = request.name.lower(), Actor(ctx.caller, ctx.caller.name, audience=ctx.audience)
    board = Board(ctx.services.get(BoardService).store, DEFAULT_BOARD, actor)
    board = replace(board, slug=await board.read(queries.board_of, card_id))
    text = await board.read(_describe_plan, card_id)
    return Share(f"card {card_id}", block(text), text.encode(), partial(board.write, rules.share, card_id, request.to))


async def _describe_plan(tx: BoardTx, card_id: str) -> str:
    """Return the words on each card of a plan and in its history, and the names of its attachments."""
    card, parts = await tx.get(card_id), []
    for step in await tx.select_cards("id = $1 OR plan = $1 ORDER BY seq", card.plan_id):
        tx.actor.check_may_change(step)
        detail = await queries.detail(tx, step.id)
        parts += [f"{step.id} {step.title}", step.body, step.result]
        parts += [str(run[name] or "") for run in detail.runs for name in ("summary", "error", "metadata")]
        parts += [f"{comment['author']}: {comment['body']}" for comment in detail.comments]
        parts += [file.filename for file in await attachments.list_attachments(tx, step.id)]
        payloads = (event["payload"] for event in detail.events if event["payload"])
        parts += [str(payload.get(key) or "") for payload in payloads for key in _EVENT_TEXT_KEYS]
    return "\n".join(dict.fromkeys(filter(None, parts)))
