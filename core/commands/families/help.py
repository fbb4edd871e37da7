"""The list of commands."""

from core import tables
from core.agent.skills import Skills
from core.chat.vocabulary import Button, Role
from core.commands import listing
from core.commands.command import CommandContext, Reply, RestOfLine, Surface, command
from core.commands.grammar import HelpAsked, grammar_of
from core.commands.listing import Item
from core.commands.registry import PREFIXES, Commands
from core.commands.words import name_of
from core.refusal import Misuse
from core.text import Phrase, Text, bold, code, excerpt, lines, plain

PAGE = 15
MOST_SKILLS = 30  # named in `/help`


@command("help", role=Role.MEMBER)
async def list_commands(ctx: CommandContext, command: RestOfLine = "") -> Reply:
    """List the commands, or explain one."""
    words, skills = command.lstrip("/").split(), await _skills(ctx) if ctx.visit else []
    if words:
        own = [*_offered(ctx, listing.quick_items(ctx.services.profile, ctx.caller)), *skills] if ctx.visit else []
        if item := next((item for item in own if [item.name] == list(map(name_of, words))), None):
            return Reply(_row(item, with_usage=True))
        found = ctx.services.get(Commands).from_words([*words, "--help"], ctx.surface).command
        raise HelpAsked(grammar_of(found).help(PREFIXES[ctx.surface]))
    if ctx.visit:
        items = _offered(ctx, listing.in_chat(ctx.services, ctx.caller))
        rows: list[Text] = [_row(item, with_usage=False) for item in items]
        if skills:
            named = " ".join([*map(_typed, skills[:MOST_SKILLS]), *["…"] * (len(skills) > MOST_SKILLS)])
            rows.append(Phrase("Skills: {names}", names=named))
        if (mark := ctx.services.adapters[ctx.chat.to.platform].limits.command_mark) != "/":
            rows.append(bold(Phrase("Here, type {mark} in place of the slash, as in {mark}new.", mark=mark)))
        hint = Phrase(
            "{usage} explains a command. {commands} lists them all, with their arguments.",
            usage=code("/help NAME"),
            commands="/commands",
        )
    else:
        items = listing.built_in(ctx.services.get(Commands), ctx.caller, Surface.CLI)
        table = tables.aligned([(f"  {item.name}", plain(item.summary)) for item in items])
        rows = ["talaria [-p PROFILE] COMMAND", "", *table, ""]
        hint = Phrase("{usage} explains a command.", usage=code("talaria COMMAND --help"))
    return Reply(lines(*rows, hint), {item.name: plain(item.summary) for item in items})


@command("commands", role=Role.MEMBER, on=Surface.CHAT)
async def list_in_pages(ctx: CommandContext, page: int = 1) -> Reply:
    """List every command and skill, with its arguments."""
    items = [*_offered(ctx, listing.in_chat(ctx.services, ctx.caller)), *await _skills(ctx)]
    last = -(-len(items) // PAGE)
    if not 1 <= page <= last:
        raise Misuse("The page must be from 1 to {last}.", last=last)
    rows = (_row(item, with_usage=True) for item in items[(page - 1) * PAGE : page * PAGE])
    neighbours = ((Phrase("Back"), page - 1), (Phrase("Next"), page + 1))
    keys = tuple(Button(label, f"/commands {number}") for label, number in neighbours if 1 <= number <= last)
    text = lines(*rows, Phrase("Page {page} of {last}", page=page, last=last))
    return Reply(text, buttons=(keys,) if keys else (), in_place=True)


async def _skills(ctx: CommandContext) -> list[Item]:
    """Those whose name no command has taken."""
    services, taken = ctx.services, listing.quick_commands(ctx.services.profile)
    items = [
        Item(name, excerpt(skill.description, 100), "[TEXT]")
        for name, skill in (await services.get(Skills).available(services.profile, ctx.chat.to.platform)).items()
        if name not in taken and not services.get(Commands).knows(name)
    ]
    return _offered(ctx, items)


def _offered(ctx: CommandContext, items: list[Item]) -> list[Item]:
    from core.chat.access import allowed_commands  # the terminal's help needs no settings

    allowed = allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    return [item for item in items if allowed is None or item.name in allowed]


def _row(item: Item, *, with_usage: bool) -> Text:
    usage = (" ", code(item.usage)) if with_usage and item.usage else ""
    return _typed(item), usage, " — ", item.summary


def _typed(item: Item) -> str:
    """With `_`, since a name that holds `-` cannot be tapped everywhere."""
    return f"/{item.name.replace('-', '_')}"
