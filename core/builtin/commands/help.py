"""The list of commands."""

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
from core.platforms.types import Button, Role

PAGE_SIZE = 15
MAX_SKILLS_SHOWN = 30  # named in `/help`


@command("help", role=Role.MEMBER)
async def list_commands(ctx: CommandContext, command: RestOfLine = "") -> Reply:
    """List the commands, or explain one."""
    words, skills = command.lstrip("/").split(), await _skills(ctx) if ctx.inbox_event else []
    if words:
        own = (
            [*_filter_allowed(ctx, listing.list_quick(ctx.services.profile, ctx.caller)), *skills]
            if ctx.inbox_event
            else []
        )
        if item := next((item for item in own if [item.name] == list(map(normalize_name, words))), None):
            return Reply(_format_row(item, with_usage=True))
        found = ctx.services.get(Commands).parse_argv([*words, "--help"], ctx.surface).command
        raise HelpRequested(grammar_of(found).help(PREFIXES[ctx.surface]))
    if ctx.inbox_event:
        items = _filter_allowed(ctx, listing.list_for_chat(ctx.services, ctx.caller))
        rows: list[Text] = [_format_row(item, with_usage=False) for item in items]
        if skills:
            named = " ".join([*map(_slash_name, skills[:MAX_SKILLS_SHOWN]), *["…"] * (len(skills) > MAX_SKILLS_SHOWN)])
            rows.append(Phrase("Skills: {names}", names=named))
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
    items = [*_filter_allowed(ctx, listing.list_for_chat(ctx.services, ctx.caller)), *await _skills(ctx)]
    last = -(-len(items) // PAGE_SIZE)
    if not 1 <= page <= last:
        raise UsageError("The page must be from 1 to {last}.", last=last)
    rows = (_format_row(item, with_usage=True) for item in items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    neighbours = ((Phrase("Back"), page - 1), (Phrase("Next"), page + 1))
    keys = tuple(Button(label, f"/commands {number}") for label, number in neighbours if 1 <= number <= last)
    text = lines(*rows, Phrase("Page {page} of {last}", page=page, last=last))
    return Reply(text, buttons=(keys,) if keys else (), in_place=True)


async def _skills(ctx: CommandContext) -> list[CommandSummary]:
    """Those whose name no command has taken."""
    services, taken = ctx.services, listing.quick_commands(ctx.services.profile)
    items = [
        CommandSummary(name, truncate_line(skill.description, 100), "[TEXT]")
        for name, skill in (await services.get(SkillLibrary).available(services.profile, ctx.chat.to.platform)).items()
        if name not in taken and not services.get(Commands).has_command(name)
    ]
    return _filter_allowed(ctx, items)


def _filter_allowed(ctx: CommandContext, items: list[CommandSummary]) -> list[CommandSummary]:
    from core.sessions.authorization import allowed_commands  # the terminal's help needs no settings

    allowed = allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    return [item for item in items if allowed is None or item.name in allowed]


def _format_row(item: CommandSummary, *, with_usage: bool) -> Text:
    usage = (" ", code(item.usage)) if with_usage and item.usage else ""
    return _slash_name(item), usage, " — ", item.summary


def _slash_name(item: CommandSummary) -> str:
    """With `_`, since a name that holds `-` cannot be tapped everywhere."""
    return f"/{item.name.replace('-', '_')}"
