"""The `/help` and `/commands` commands."""

import math

from core.agent.skills import SkillLibrary
from core.base import text_tables
from core.base.command_words import normalize_name
from core.base.errors import UsageError
from core.base.text import Phrase, Text, bold, code, lines, plain_text, truncate_line
from core.commands import listing
from core.commands.command import CommandContext, Reply, RestOfLine, Surface, command
from core.commands.grammar import HelpRequested, grammar_of
from core.commands.listing import CommandSummary
from core.commands.registry import PREFIXES, Commands
from core.platforms.types import Button, Role, governing_chat
from core.sessions.authorization import allowed_commands

PAGE_SIZE = 15
MAX_EXPLAINED_TO_MEMBERS = 10
MAX_SKILLS_SHOWN = 30  # named in `/help`


@command("help", role=Role.MEMBER)
async def list_commands(ctx: CommandContext, command: RestOfLine = "") -> Reply:
    """List the commands, or explain one."""
    words = command.lstrip("/").split()
    skills = await _skills(ctx) if ctx.inbox_event else []
    if words:
        if ctx.inbox_event and len(words) == 1:
            quick_commands = _filter_allowed(ctx, listing.list_quick(ctx.services.profile, ctx.caller))
            for item in (*quick_commands, *skills):
                if item.name == normalize_name(words[0]):
                    return Reply(_format_row(item, with_usage=True))
        found = ctx.services.get(Commands).parse_argv([*words, "--help"], ctx.surface).command
        raise HelpRequested(grammar_of(found).help(PREFIXES[ctx.surface]))
    if ctx.inbox_event:
        items = _filter_allowed(ctx, listing.list_for_chat(ctx.services, ctx.caller))
        rows = _describe_for_chat(ctx, items)
        if skills:
            names = [_slash_name(skill) for skill in skills[:MAX_SKILLS_SHOWN]]
            if len(skills) > MAX_SKILLS_SHOWN:
                names.append("…")
            rows.append(Phrase("Skills: {names}", names=" ".join(names)))
        if (mark := ctx.services.adapters[ctx.chat.to.platform].limits.command_prefix) != "/":
            rows.append(bold(Phrase("Here, type {mark} in place of the slash, as in {mark}new.", mark=mark)))
        hint = Phrase(
            "{usage} explains a command. {commands} lists them all, with their arguments.",
            usage=code("/help NAME"),
            commands="/commands",
        )
    else:
        items = listing.list_built_in(ctx.services.get(Commands), ctx.caller, Surface.CLI)
        table = text_tables.format_table([(f"  {item.name}", plain_text(item.summary)) for item in items])
        rows = ["talaria [-p PROFILE] COMMAND", "", *table, ""]
        hint = Phrase("{usage} explains a command.", usage=code("talaria COMMAND --help"))
    return Reply(lines(*rows, hint), {item.name: plain_text(item.summary) for item in items})


@command("commands", role=Role.MEMBER, on=Surface.CHAT)
async def list_in_pages(ctx: CommandContext, page: int = 1) -> Reply:
    """List every command and skill, with its arguments."""
    items = await list_offered(ctx)
    last = math.ceil(len(items) / PAGE_SIZE)
    if not 1 <= page <= last:
        raise UsageError("The page must be from 1 to {last}.", last=last)
    rows = (_format_row(item, with_usage=True) for item in items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    neighbours = ((Phrase("Back"), page - 1), (Phrase("Next"), page + 1))
    buttons = tuple(Button(label, f"/commands {number}") for label, number in neighbours if 1 <= number <= last)
    text = lines(*rows, Phrase("Page {page} of {last}", page=page, last=last))
    return Reply(text, buttons=(buttons,) if buttons else (), in_place=True)


async def list_offered(ctx: CommandContext) -> list[CommandSummary]:
    """List the commands and skills that the caller can run in this chat."""
    return [*_filter_allowed(ctx, listing.list_for_chat(ctx.services, ctx.caller)), *await _skills(ctx)]


def _describe_for_chat(ctx: CommandContext, items: list[CommandSummary]) -> list[Text]:
    """Explain each command to an admin. For a member, explain the common and the quick ones, and name the rest."""
    explained = {
        *(item.name for item in items[:MAX_EXPLAINED_TO_MEMBERS]),
        *listing.quick_commands(ctx.services.profile),
    }
    rows = [_format_row(item, with_usage=False) for item in items if ctx.caller.is_admin or item.name in explained]
    others = [] if ctx.caller.is_admin else [_slash_name(item) for item in items if item.name not in explained]
    return [*rows, Phrase("Also: {names}", names=" ".join(others))] if others else rows


async def _skills(ctx: CommandContext) -> list[CommandSummary]:
    """List the skills that can be run as commands, because no command has the same name."""
    services, taken = ctx.services, listing.quick_commands(ctx.services.profile)
    platform = governing_chat(ctx.caller.id, ctx.chat.to).platform
    skills = await services.get(SkillLibrary).available(ctx.profile, ctx.audience, platform)
    items = [
        CommandSummary(name, truncate_line(skill.description, 100), "[TEXT]")
        for name, skill in skills.items()
        if name not in taken and not services.get(Commands).has_command(name)
    ]
    return _filter_allowed(ctx, items)


def _filter_allowed(ctx: CommandContext, items: list[CommandSummary]) -> list[CommandSummary]:
    allowed = allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    return [item for item in items if allowed is None or item.name in allowed]


def _format_row(item: CommandSummary, *, with_usage: bool) -> Text:
    usage = (" ", code(item.usage)) if with_usage and item.usage else ""
    return _slash_name(item), usage, " — ", item.summary


def _slash_name(item: CommandSummary) -> str:
    """Write the name with `_` for `-`, because not every platform makes a name with `-` tappable."""
    return f"/{item.name.replace('-', '_')}"
