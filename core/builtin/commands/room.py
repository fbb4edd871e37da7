"""Show what belongs to this room, and change its settings."""

from __future__ import annotations

import asyncio
import re
import time
from typing import TYPE_CHECKING, Annotated, Literal

from core.agent import memory
from core.base.errors import UserError
from core.base.files import expand_user
from core.base.text import Phrase, Text, bold, code, join_text, lines, truncate_line
from core.commands import setting_values
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, Surface, command
from core.cron import jobs
from core.history import kept
from core.history.rooms import Rooms
from core.kanban.cards import queries
from core.kanban.cards.transaction import Actor, Board
from core.kanban.service import BoardService
from core.models import choices, ledger
from core.platforms.audience import Audience, AudienceKind
from core.platforms.types import Address, Role
from core.sessions import known_rooms, room_agent
from core.settings.effective import agent_at, effective_settings, history_days
from core.terminals import workspaces

if TYPE_CHECKING:
    from core.settings.profiles import Profile

RoomId = Annotated[str, Arg("another room, as PLATFORM:CHAT or PLATFORM:CHAT:THREAD", metavar="ID")]
RoomKey = Annotated[
    Literal["profile", "model", "prompt", "toolsets", "folders", "read-only-folders", "budget", "history-days"],
    Arg(metavar="KEY"),
]

MAX_LISTED = 10  # of each kind of thing
MAX_LINE_LENGTH = 200


@command("room show", role=Role.MEMBER, on=Surface.CHAT, aliases=("room",))
async def show(ctx: CommandContext) -> Reply:
    """Show this room's settings, notes, files, cards, jobs and spending."""
    services, profile, room = ctx.services, ctx.profile, _this_room(ctx)
    values = _settings_of(ctx, ctx.chat.to, room)
    contents: dict[str, list[str]] = {
        "notes": await asyncio.to_thread(memory.notes_file(profile, room).read),
        "files": await asyncio.to_thread(_files, profile, room),
        "cards": await _cards(ctx, room),
        "jobs": [f"{each.id} {each.title}" for each in await services.db.read(lambda tx: jobs.list_open_in(tx, room))],
    }
    since = ledger.midnight(services.profile.settings.timezone)
    spent = await services.db.read(lambda tx: ledger.total_spending(tx, since=since, audience=room.key))
    at = ctx.chat.to
    kept_messages = await services.db.read(lambda tx: kept.count(tx, at))
    text = lines(
        bold(Phrase("Room {id}", id=room.id)),
        *((code(key), ": ", value) for key, value in values.items() if value),
        Phrase("Spent today: {summary}", summary=spent.summary),
        _describe_history(ctx, kept_messages) if kept.applies_to(services, at) else None,
        _section(Phrase("Notes"), contents["notes"]),
        _section(Phrase("Files"), contents["files"]),
        _section(Phrase("Cards"), contents["cards"]),
        _section(Phrase("Jobs"), contents["jobs"]),
        Phrase("To change a setting: {usage}", usage=code("/room set KEY VALUE")) if ctx.caller.is_admin else None,
    )
    return Reply(text, {"id": room.id, "tokens_today": spent.tokens, "kept_messages": kept_messages, **contents})


@command("room list", role=Role.ADMIN)
async def list_rooms(ctx: CommandContext) -> Reply:
    """List the rooms that are in use or configured, with their own settings and today's spending."""
    if not ctx.audience.is_person:
        raise UserError("Send this command in a private chat.")
    services, settings = ctx.services, ctx.services.profile.settings
    since = ledger.midnight(settings.timezone)
    chats = await services.db.read(lambda tx: known_rooms.list_chats(services, tx))
    spent = await services.db.read(lambda tx: ledger.spending_by(tx, "audience", since=since))
    latest = chats[: known_rooms.MAX_ROOMS]
    described = await asyncio.gather(*map(services.get(Rooms).describe, latest))
    names = {Audience.room(at).id: info.name for at, info in zip(latest, described, strict=True)}
    text, data = [], []
    for room in dict.fromkeys([*(Audience.room(at).id for at in chats), *settings.rooms]):
        own = settings.rooms[room].model_dump(exclude_defaults=True) if room in settings.rooms else {}
        name, today = names.get(room, ""), spent.get(Audience(AudienceKind.ROOM, room).key, ledger.NOTHING)
        details = (code(room), name, Phrase("Spent today: {summary}", summary=today.summary), ", ".join(own))
        text.append(join_text(" · ", filter(None, details)))
        data.append({"id": room, "name": name, "settings": own, "tokens_today": today.tokens})
    return Reply(lines(*text) or Phrase("No room is in use."), data)


@command("room forget", role=Role.MEMBER, on=Surface.CHAT)
async def forget(ctx: CommandContext, whose: Literal["mine", "all"] = "mine") -> Reply:
    """Erase the messages that are kept from this room: yours, or as an admin, all of them."""
    _this_room(ctx)
    if whose == "all" and not ctx.caller.is_admin:
        raise UserError("Only an admin can erase other people's messages.")
    author = None if whose == "all" else ctx.chat.event.sender.id
    count = await ctx.services.db.write(lambda tx: kept.delete_chat(tx, ctx.chat.to, author=author))
    await ctx.services.db.truncate_wal()
    text = Phrase("Kept messages erased: {count}. What the agent has already read stays in its sessions.", count=count)
    return Reply(text, {"erased": count})


@command("room set", role=Role.ADMIN)
async def set_value(ctx: CommandContext, key: RoomKey, value: RestOfLine, *, room: RoomId = "") -> Reply:
    """Set a room's profile, model, prompt, toolsets, folders, read-only-folders, daily budget or history-days."""
    room_id = _room_id(ctx, room)
    setting_values.save(ctx, "rooms", room_id, _parse(ctx, Address.parse(room_id), key, value))
    return await _saved(ctx, room_id, key)


@command("room unset", role=Role.ADMIN)
async def unset_value(ctx: CommandContext, key: RoomKey, *, room: RoomId = "") -> Reply:
    """Remove one of a room's settings."""
    room_id = _room_id(ctx, room)
    keys = ("model", "provider") if key == "model" else (key.replace("-", "_"),)
    setting_values.save(ctx, "rooms", room_id, dict.fromkeys(keys))
    return await _saved(ctx, room_id, key)


def _this_room(ctx: CommandContext) -> Audience:
    if ctx.audience.kind is not AudienceKind.ROOM:
        raise UserError("This is not a room. Send the command in a group or channel.")
    return ctx.audience


def _room_id(ctx: CommandContext, typed: str) -> str:
    """Return the room to change. Another room's settings are not shown in this one."""
    if typed and not ctx.audience.is_person:
        raise UserError("Send this command in a private chat.")
    return setting_values.parse_id(ctx, typed) if typed else _this_room(ctx).id


def _parse(ctx: CommandContext, at: Address, key: str, value: str) -> dict[str, object]:
    """Check a typed value, and return the keys of `Room` that it sets."""
    match key:
        case "profile":
            return {key: ctx.services.profiles.get(value.lower()).name}
        case "model":
            choice = choices.resolve_choice(room_agent.profile_at(ctx.services, at), value)
            return {"model": choice.model, "provider": choice.provider}
        case "toolsets":
            return {key: setting_values.parse_toolsets_or_none(room_agent.profile_at(ctx.services, at), value)}
        case "folders" | "read-only-folders":
            return {key.replace("-", "_"): [_require_folder(name.strip()) for name in value.split(",")]}
        case "budget":
            return {key: setting_values.parse_budget(value)}
        case "history-days":
            if not re.fullmatch(r"[0-9]{1,4}", value):
                raise UserError("{value} is not a number of days.", value=value)
            return {"history_days": int(value)}
    return {key: value}


def _require_folder(name: str) -> str:
    if not ((folder := expand_user(name)).is_absolute() and folder.is_dir()):
        raise UserError("{folder} is not the full path of a folder.", folder=name)
    return name


async def _saved(ctx: CommandContext, room_id: str, key: str) -> Reply:
    """Confirm a change with the value that now applies, which may come from the chat or from Hermes's keys."""
    if key == "history-days":
        await ctx.services.db.write(lambda tx: kept.delete_old(ctx.services, tx, time.time()))
    value = _settings_of(ctx, Address.parse(room_id), Audience(AudienceKind.ROOM, room_id))[key]
    text = Phrase(
        "Saved for {room}. {key}: {value}", room=code(room_id), key=code(key), value=value or Phrase("not set")
    )
    return Reply(text, {"id": room_id, "key": key})


def _settings_of(ctx: CommandContext, at: Address, room: Audience) -> dict[str, Text]:
    settings = ctx.services.profile.settings
    agent, effective = agent_at(settings, at), effective_settings(settings, ctx.caller.id, room)
    toolsets = effective.room_toolsets
    return {
        "profile": agent.profile,
        "model": ":".join(filter(None, (agent.provider, agent.model))),
        "prompt": truncate_line(agent.prompt, MAX_LINE_LENGTH),
        "toolsets": "" if toolsets is None else ", ".join(toolsets) or "none",
        "folders": ", ".join(map(str, effective.folders)),
        "read-only-folders": ", ".join(map(str, effective.read_only_folders)),
        "budget": next((setting_values.format_budget(budget) for _, budget in effective.room_budgets), ""),
        "history-days": str(history_days(settings, at)) if kept.applies_to(ctx.services, at) else "",
    }


def _describe_history(ctx: CommandContext, count: int) -> Text:
    if not kept.is_on(ctx.services, ctx.chat.to):
        return Phrase("No messages are kept.")
    return Phrase(
        "Messages kept for the agent to read: {count}. {command} erases yours.",
        count=count,
        command=code("/room forget"),
    )


def _files(profile: Profile, room: Audience) -> list[str]:
    """Return the names of the files that were sent or shared to the room, the newest first."""
    skills = workspaces.skills_folder(profile, room)
    found = workspaces.audience_folder(profile, room).rglob("*")
    files = [path for path in found if path.is_file() and not path.is_relative_to(skills)]
    return [path.name for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True)]


async def _cards(ctx: CommandContext, room: Audience) -> list[str]:
    boards, actor = ctx.services.get(BoardService), Actor.in_chat(ctx.caller, ctx.chat.to)
    if not boards.store.exists:
        return []
    cards = await Board(boards.store, boards.current, actor).read(queries.select, audience=room.key)
    return [f"{card.id} {card.title}" for card in cards if card.status != "done"]


def _section(heading: Text, items: list[str]) -> Text:
    return lines(
        (bold(heading), f" ({len(items)})"),
        *(f"- {truncate_line(item, MAX_LINE_LENGTH)}" for item in items[:MAX_LISTED]),
        "…" if len(items) > MAX_LISTED else None,
    )
