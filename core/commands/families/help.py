"""The list of commands."""

from core.chat import sessions
from core.chat.adapter import MenuItem
from core.chat.vocabulary import Button, Role
from core.commands import listing
from core.commands.command import CommandContext, Reply, RestOfLine, Surface, command
from core.commands.grammar import HelpAsked, grammar_of
from core.commands.registry import PREFIXES
from core.refusal import Misuse
from core.text import Phrase, Text, code, lines

PAGE = 15


@command("help", role=Role.MEMBER)
async def list_commands(ctx: CommandContext, command: RestOfLine = "") -> Reply:
    """List the commands, or explain one."""
    if words := command.lstrip("/").split():
        found = ctx.services.commands.from_words([*words, "--help"], ctx.surface).command
        raise HelpAsked(grammar_of(found).help(PREFIXES[ctx.surface]))
    if ctx.visit:
        items = _offered(ctx, listing.in_chat(ctx.services, ctx.caller))
        rows: list[Text] = [_row(item, with_usage=False) for item in items]
        hint = Phrase(
            "{usage} explains one. {commands} adds their arguments, and the skills.",
            usage=code("/help NAME"),
            commands="/commands",
        )
    else:
        items = listing.built_in(ctx.services, ctx.caller, Surface.CLI)
        width = max(len(item.name) for item in items)
        rows = ["talaria [-p PROFILE] COMMAND", "", *(f"  {item.name:{width}}  {item.summary}" for item in items), ""]
        hint = Phrase("{usage} explains one.", usage=code("talaria COMMAND --help"))
    return Reply(lines(*rows, hint), {item.name: item.summary for item in items})


@command("commands", role=Role.MEMBER, on=Surface.CHAT)
async def list_in_pages(ctx: CommandContext, page: int = 1) -> Reply:
    """List every command and skill, with its arguments."""
    services, items = ctx.services, listing.in_chat(ctx.services, ctx.caller)
    taken = listing.quick_commands(services.profile)
    for name, skill in (await services.skills.available(services.profile, ctx.chat.to.platform)).items():
        if name not in taken and not services.commands.knows(name):
            items.append(MenuItem(name, sessions.excerpt(skill.description, 100), "[TEXT]"))
    items = _offered(ctx, items)
    last = -(-len(items) // PAGE)
    if not 1 <= page <= last:
        raise Misuse("The pages go from 1 to {last}.", last=last)
    rows = (_row(item, with_usage=True) for item in items[(page - 1) * PAGE : page * PAGE])
    neighbours = ((Phrase("Back"), page - 1), (Phrase("Next"), page + 1))
    keys = tuple(Button(label, f"/commands {number}") for label, number in neighbours if 1 <= number <= last)
    text = lines(*rows, Phrase("Page {page} of {last}", page=page, last=last))
    return Reply(text, buttons=(keys,) if keys else (), in_place=True)


def _offered(ctx: CommandContext, items: list[MenuItem]) -> list[MenuItem]:
    from core.chat.access import allowed_commands  # the terminal's help needs no settings

    allowed = allowed_commands(ctx.services.profile.settings, ctx.caller, ctx.chat.to)
    return [item for item in items if allowed is None or item.name in allowed]


def _row(item: MenuItem, *, with_usage: bool) -> Text:
    """With `_`, since a name that holds `-` cannot be tapped everywhere."""
    usage = (" ", code(item.usage)) if with_usage and item.usage else ""
    return f"/{item.name.replace('-', '_')}", usage, f" — {item.summary}"
