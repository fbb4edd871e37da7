"""Ask a mixture of agents, and manage its presets."""

import re
from typing import Annotated, Any

from core.chat import messages, turns
from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, Surface, Verbatim, command
from core.models import advice, menu, presets, providers
from core.models.providers import MOA
from core.refusal import Misuse, Refusal
from core.runs import rows
from core.settings.models import Preset, Slot
from core.settings.profiles import Profile
from core.storage import records
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, joined, lines, plain
from gateway import prompts
from gateway.config import files

Changes = dict[str | tuple[str, ...], object]


@command("moa", role=Role.MEMBER, on=Surface.CHAT)
async def ask(ctx: CommandContext, prompt: Verbatim = "") -> Reply:
    """Put one question to several models, and have one more write the answer."""
    profile, visit = ctx.services.profile, ctx.chat
    name = presets.default(profile)
    if not prompt:
        usage = Phrase("{usage} asks the preset {name}.", usage=code("/moa QUESTION"), name=code(name))
        return Reply(lines(usage, Phrase("Presets: {names}", names=", ".join(presets.enabled(profile)))))
    choice = menu.meant(profile, name, MOA)
    question = await messages.prompt_of(ctx.services, visit, prompt)
    await ctx.services.db.write(lambda tx: turns.start(ctx.services, tx, visit, question, model=choice))
    return Reply()


@command("moa-advice", role=Role.MEMBER, on=Surface.CHAT, hidden=True)
async def open_advice(ctx: CommandContext, advice_id: str, number: int) -> Reply:
    """Show all that one of a mixture's references said."""

    def read(tx: Tx) -> Reply:
        if row := tx.one("SELECT * FROM advice WHERE id = ?", advice_id):
            run, here = rows.get(tx, row["run"]), ctx.chat.to
            origin = run.work.origin if run else None
            asked_here = origin and (origin.platform, origin.chat) == (here.platform, here.chat)
            reports = records.load(advice.Advice, row["body"]).reports
            if (asked_here or row["person"] == ctx.caller.id) and 0 < number <= len(reports):
                return Reply(advice.in_full(reports[number - 1]))
        raise Refusal("That advice is gone, or belongs to another chat.")

    return await ctx.services.db.read(read)


@command("moa list", role=Role.MEMBER, aliases=("moa ls",))
async def list_presets(ctx: CommandContext) -> Reply:
    """Show the presets for mixtures."""
    profile = ctx.services.profile
    moa = profile.settings.moa
    if not moa.presets:
        return Reply(Phrase("There are no presets. {command} makes one.", command=code("talaria moa configure")), [])
    default = presets.default(profile)
    described = [_described(profile, name, is_default=name == default) for name in moa.presets]
    lost = moa.default_preset not in ("", default)
    warning = Phrase("{key} names no preset, so the first is used.", key=code("moa.default_preset"))
    return Reply(
        joined("\n\n", (text for text, _ in described)), [data for _, data in described], warnings=(warning,) * lost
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
    reference: Annotated[list[str] | None, Arg("an adviser; give it once for each", metavar="P:MODEL")] = None,
    aggregator: Annotated[str, Arg("the model that answers", metavar="P:MODEL")] = "",
) -> Reply:
    """Make a preset or change its models. With no options, it asks."""
    profile = ctx.services.profile
    name = name or (presets.default(profile) if profile.settings.moa.presets else "default")
    old = profile.settings.moa.presets.get(name)
    if old is None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise Misuse("A preset's name is up to 64 letters, digits, dots and dashes.")
    if not (reference or aggregator) and prompts.is_interactive():
        reference, aggregator = _interview(ctx)
    if not (reference and aggregator) and not (old and (reference or aggregator)):
        raise Misuse(
            "Give {reference} and {aggregator}.", reference=code("--reference"), aggregator=code("--aggregator")
        )
    written = files.as_written(profile.home.config_file).get("moa") or {}
    changes: Changes = {}
    if profile.settings.moa.presets and not written.get("presets"):  # the one preset's keys stand directly under `moa`
        flat = {key: written[key] for key in Preset.model_fields if key in written and key != "save_traces"}
        changes = {("moa", key): None for key in flat}
        changes["moa", "presets", "default"] = flat
    if reference:
        changes["moa", "presets", name, "reference_models"] = [_slot(profile, each, old) for each in reference]
    if aggregator:
        changes["moa", "presets", name, "aggregator"] = _slot(profile, aggregator, old)
    ctx.services.profiles.edit(profile.name, changes)
    profile = ctx.services.profile
    return Reply(*_described(profile, name, is_default=name == presets.default(profile)))


@command("moa delete", role=Role.ADMIN, on=Surface.CLI, aliases=("moa rm",))
async def delete(ctx: CommandContext, name: str) -> Reply:
    """Delete a preset."""
    profile = ctx.services.profile
    moa = profile.settings.moa
    if name not in moa.presets:
        raise Refusal("There is no preset {name}.", name=code(name))
    if not (others := [other for other in moa.presets if other != name]):
        raise Refusal("{name} is the only preset. Make another first.", name=code(name))
    if presets.named_by(profile, Slot.model_construct()) == name:
        raise Refusal(
            "{name} is the default model. Choose another with {command} first.",
            name=code(name),
            command=code("talaria model"),
        )
    changes: Changes = {("moa", "presets", name): None}
    if moa.default_preset == name:
        changes["moa.default_preset"] = others[0]
    if moa.active_preset == name:
        changes["moa.active_preset"] = None
    ctx.services.profiles.edit(profile.name, changes)
    return Reply(Phrase("Deleted {name}.", name=code(name)), {"deleted": name})


def _interview(ctx: CommandContext) -> tuple[list[str], str]:
    options = [
        menu.label(choice) for choice in menu.offered(ctx.services.profile, ctx.caller) if choice.provider != MOA
    ]
    references: list[str] = []
    while picked := prompts.pick(Phrase("An adviser: a number or PROVIDER:MODEL, or nothing to go on:"), options):
        references.append(picked)
    return references, prompts.pick(Phrase("The aggregator:"), options)


def _slot(profile: Profile, text: str, old: Preset | None) -> dict[str, str]:
    provider, model = providers.split(profile, text)
    if provider in ("", MOA) or not model:
        example = code("openrouter:deepseek/deepseek-v4-pro")
        raise Misuse("{text} is not a provider and a model, such as {example}.", text=code(text), example=example)
    same = [s for s in (presets.slots(old).values() if old else ()) if s.model == model and s.reasoning_effort]
    return {"provider": provider, "model": model} | ({"reasoning_effort": same[0].reasoning_effort} if same else {})


def _described(profile: Profile, name: str, *, is_default: bool) -> tuple[Text, dict[str, Any]]:
    preset, flaw = profile.settings.moa.presets[name], presets.flaw(profile, name)
    slots = [] if flaw else list(presets.slots(preset).values())
    lacking = {f"{slot.provider}:{slot.model}": presets.lack(profile, slot) for slot in slots}
    labels = [f"{slot.provider}:{slot.model}" for slot in slots]
    is_active = name == profile.settings.moa.active_preset
    marks = [Phrase("active")] * is_active + [Phrase("disabled")] * (not preset.enabled)
    text = lines(
        joined(
            " ", ["*" if is_default else "-", bold(name), *(("(", mark, ")") for mark in marks), preset.description]
        ),
        ("    ", flaw) if flaw else None,
        ("    ", Phrase("Advisers: {models}", models=joined(", ", map(code, labels[:-1])))) if labels else None,
        ("    ", Phrase("Aggregator: {model}", model=code(labels[-1]))) if labels else None,
        *(("    ! ", code(label), ": ", lack) for label, lack in lacking.items() if lack),
    )
    return text, {
        "name": name,
        "description": preset.description,
        "default": is_default,
        "active": is_active,
        "enabled": preset.enabled,
        "reference_models": labels[:-1],
        "aggregator": labels[-1] if labels else None,
        "problem": plain(flaw) if flaw else None,
        "lacking_credentials": [label for label, lack in lacking.items() if lack],
    }
