"""Ask a mixture of agents, and manage its presets."""

from typing import Annotated, Any

from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, Surface, Verbatim, command
from core.refusal import Refusal
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, joined, lines


@command("moa", role=Role.MEMBER, on=Surface.CHAT)
async def ask(ctx: CommandContext, prompt: Verbatim = "") -> Reply:
    """Ask several models one question, and have another model write the final answer."""
    from core.chat import messages, turns
    from core.models import menu, presets
    from core.models.providers import MOA

    profile, visit = ctx.services.profile, ctx.chat
    if prompt.lower() in ("configure", "config"):  # not worth a mixture's price
        raise Refusal("It is available as {command}.", command=code("talaria moa configure"))
    name = presets.default(profile)
    if not prompt:
        usage = Phrase("{usage} uses the preset {name}.", usage=code("/moa QUESTION"), name=code(name))
        return Reply(lines(usage, Phrase("Presets: {names}", names=", ".join(presets.enabled(profile)))))
    choice = menu.meant(profile, name, MOA)
    question = await messages.prompt_of(ctx.services, visit, prompt)
    await ctx.services.db.write(lambda tx: turns.start(ctx.services, tx, visit, question, model=choice))
    return Reply()


@command("moa-advice", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def open_advice(ctx: CommandContext, advice_id: str, number: int) -> Reply:
    """Show the full answer of one of a mixture's advisers."""
    from core.models import advice
    from core.runs import rows

    def read(tx: Tx) -> Reply:
        if stored := advice.load(tx, advice_id):
            run, here = rows.get(tx, stored.run) if stored.run else None, ctx.chat.to
            origin = run.work.origin if run else None
            asked_here = origin and (origin.platform, origin.chat) == (here.platform, here.chat)
            reports = stored.advice.reports
            if (asked_here or stored.person == ctx.caller.id) and 0 < number <= len(reports):
                return Reply(advice.in_full(reports[number - 1]))
        raise Refusal("That adviser's answer is no longer available, or belongs to another chat.")

    return await ctx.services.db.read(read)


@command("moa list", role=Role.MEMBER, aliases=("moa ls",))
async def list_presets(ctx: CommandContext) -> Reply:
    """Show the presets for mixtures."""
    from gateway.mixtures import facts

    moa = ctx.services.profile.settings.moa
    found = [facts(ctx.services.profile, name) for name in moa.presets]
    lost = moa.default_preset not in ("", *moa.presets)
    if not found:
        return Reply(
            Phrase("There are no presets. Create one with {command}.", command=code("talaria moa configure")), []
        )
    warning = Phrase("{key} does not match any preset, so the first one is used.", key=code("moa.default_preset"))
    return Reply(joined("\n\n", map(_described, found)), found, warnings=(warning,) * lost)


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
    from gateway import mixtures

    name = mixtures.configure(ctx, name, reference, aggregator)
    return Reply(_described(facts := mixtures.facts(ctx.services.profile, name)), facts)


@command("moa delete", role=Role.ADMIN, on=Surface.CLI, aliases=("moa rm",))
async def delete(ctx: CommandContext, name: str) -> Reply:
    """Delete a preset."""
    from gateway import mixtures

    mixtures.delete(ctx, name)
    return Reply(Phrase("Deleted {name}.", name=code(name)), {"deleted": name})


def _described(facts: dict[str, Any]) -> Text:
    marks = [Phrase("active")] * facts["active"] + [Phrase("disabled")] * (not facts["enabled"])
    star, advisers = "*" if facts["default"] else "-", joined(", ", map(code, facts["reference_models"]))
    return lines(
        joined(" ", [star, bold(facts["name"]), *(("(", mark, ")") for mark in marks), facts["description"]]),
        ("    ", facts["problem"] or Phrase("Advisers: {models}", models=advisers)),
        None if facts["problem"] else ("    ", Phrase("Aggregator: {model}", model=code(facts["aggregator"]))),
        *(("    ! ", code(label), ": ", remedy) for label, remedy in facts["remedies"].items()),
    )
