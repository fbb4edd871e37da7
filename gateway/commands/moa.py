"""Ask a mixture of agents, and manage its presets."""

from typing import Annotated, Any

from core.base.errors import UserError
from core.base.text import Phrase, Text, bold, code, join_text, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, Verbatim, command
from core.platforms.types import Role
from core.storage.sqlite import Tx


@command("moa", role=Role.MEMBER, on=Surface.CHAT)
async def ask(ctx: CommandContext, prompt: Verbatim = "") -> Reply:
    """Ask several models one question, and have another model write the final answer."""
    from core.chat import messages, turns  # loads pydantic
    from core.models import choices, presets  # loads pydantic
    from core.models.providers import MOA  # loads pydantic

    profile, inbox_event = ctx.profile, ctx.chat
    if prompt.lower() in ("configure", "config"):  # a misplaced command, which should not cost a mixture's calls
        raise UserError("It is available as {command}.", command=code("talaria moa configure"))
    name = presets.default_preset_name(profile)
    if not prompt:
        usage = Phrase("{usage} uses the preset {name}.", usage=code("/moa QUESTION"), name=code(name))
        return Reply(lines(usage, Phrase("Presets: {names}", names=", ".join(presets.list_enabled(profile)))))
    choice = choices.resolve_choice(profile, name, MOA)
    question = await messages.build_prompt(ctx.services, inbox_event, prompt)
    await ctx.services.db.write(lambda tx: turns.start(ctx.services, tx, inbox_event, question, model=choice))
    return Reply()


@command("moa-advice", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def open_advice(ctx: CommandContext, advice_id: str, number: int) -> Reply:
    """Show the full answer of one of a mixture's advisers."""
    from core.models import advice
    from core.runs import rows

    def read(tx: Tx) -> Reply:
        if stored := advice.load(tx, advice_id):
            here = ctx.chat.to
            run = rows.get(tx, stored.run) if stored.run else None
            origin = run.spec.origin if run else None
            asked_here = origin and (origin.platform, origin.chat) == (here.platform, here.chat)
            reports = stored.advice.reports
            if (asked_here or stored.person == ctx.caller.id) and 0 < number <= len(reports):
                return Reply(advice.render_report(reports[number - 1]))
        raise UserError("That adviser's answer is no longer available, or belongs to another chat.")

    return await ctx.services.db.read(read)


@command("moa list", role=Role.MEMBER, aliases=("moa ls",))
async def list_presets(ctx: CommandContext) -> Reply:
    """Show the presets for mixtures."""
    from gateway.config.moa_presets import describe_preset  # loads pydantic

    moa = ctx.services.profile.settings.moa
    found = [describe_preset(ctx.services.profile, name) for name in moa.presets]
    default_is_missing = moa.default_preset not in ("", *moa.presets)
    if not found:
        return Reply(
            Phrase("There are no presets. Create one with {command}.", command=code("talaria moa configure")), []
        )
    warning = Phrase("{key} does not match any preset, so the first one is used.", key=code("moa.default_preset"))
    return Reply(
        join_text("\n\n", map(_format_preset, found)), found, warnings=(warning,) if default_is_missing else ()
    )


@command("moa", role=Role.ADMIN, on=Surface.CLI, hidden=True)
async def list_by_default(ctx: CommandContext) -> Reply:
    """Show the presets for mixtures."""
    return await list_presets.function(ctx)


@command("moa configure", role=Role.ADMIN, on=Surface.CLI, aliases=("moa config",))
async def configure(
    ctx: CommandContext,
    name: str = "",
    *,
    reference: Annotated[list[str] | None, Arg("an adviser model; may be repeated", metavar="P:MODEL")] = None,
    aggregator: Annotated[str, Arg("the model that answers", metavar="P:MODEL")] = "",
) -> Reply:
    """Create a preset or change its models. With no options, it asks for them."""
    from gateway.config import moa_presets  # loads pydantic

    name = moa_presets.configure(ctx, name, reference, aggregator)
    preset = moa_presets.describe_preset(ctx.services.profile, name)
    return Reply(_format_preset(preset), preset)


@command("moa delete", role=Role.ADMIN, on=Surface.CLI, aliases=("moa rm",))
async def delete(ctx: CommandContext, name: str) -> Reply:
    """Delete a preset."""
    from gateway.config import moa_presets  # loads pydantic

    moa_presets.delete(ctx, name)
    return Reply(Phrase("Deleted {name}.", name=code(name)), {"deleted": name})


def _format_preset(preset: dict[str, Any]) -> Text:
    tags = []
    if preset["active"]:
        tags.append(Phrase("active"))
    if not preset["enabled"]:
        tags.append(Phrase("disabled"))
    bullet = "*" if preset["default"] else "-"
    advisers = join_text(", ", map(code, preset["reference_models"]))
    return lines(
        join_text(" ", [bullet, bold(preset["name"]), *(("(", tag, ")") for tag in tags), preset["description"]]),
        ("    ", preset["problem"] or Phrase("Advisers: {models}", models=advisers)),
        None if preset["problem"] else ("    ", Phrase("Aggregator: {model}", model=code(preset["aggregator"]))),
        *(("    ! ", code(label), ": ", remedy) for label, remedy in preset["remedies"].items()),
    )
