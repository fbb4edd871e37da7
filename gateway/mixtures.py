"""Describes and edits the presets for mixtures of agents."""

import re
from typing import Any

from core.commands.command import CommandContext
from core.models import menu, presets, providers
from core.models.providers import MOA
from core.refusal import Misuse, Refusal
from core.settings.models import Preset, Slot
from core.settings.profiles import Profile
from core.text import Phrase, code, plain
from gateway import prompts

Changes = dict[str | tuple[str, ...], object]


def facts(profile: Profile, name: str) -> dict[str, Any]:
    preset, flaw = profile.settings.moa.presets[name], presets.flaw(profile, name)
    slots = [] if flaw else list(presets.slots(preset).values())
    labels = [f"{slot.provider}:{slot.model}" for slot in slots]
    lacks = {label: plain(presets.lack(profile, slot)) for label, slot in zip(labels, slots, strict=True)}
    return {
        "name": name,
        "description": preset.description,
        "default": name == presets.default(profile),
        "active": name == profile.settings.moa.active_preset,
        "enabled": preset.enabled,
        "reference_models": labels[:-1],
        "aggregator": labels[-1] if labels else None,
        "problem": plain(flaw) if flaw else None,
        "lacking_credentials": [label for label, lack in lacks.items() if lack],
        "remedies": {label: lack for label, lack in lacks.items() if lack},
    }


def configure(ctx: CommandContext, name: str, reference: list[str] | None, aggregator: str) -> str:
    """Returns the preset's name."""
    profile = ctx.services.profile
    name = name or (presets.default(profile) if profile.settings.moa.presets else "default")
    old = profile.settings.moa.presets.get(name)
    if old is None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise Misuse("A preset name must be up to 64 letters, digits, dots and dashes.")
    if not (reference or aggregator) and prompts.is_interactive():
        reference, aggregator = _interview(ctx)
    if not (reference and aggregator) and not (old and (reference or aggregator)):
        raise Misuse(
            "Both {reference} and {aggregator} are required.",
            reference=code("--reference"),
            aggregator=code("--aggregator"),
        )
    changes: Changes = {}
    if reference:
        changes["moa", "presets", name, "reference_models"] = [_slot(profile, each, old) for each in reference]
    if aggregator:
        changes["moa", "presets", name, "aggregator"] = _slot(profile, aggregator, old)
    ctx.services.profiles.edit(profile.name, changes)
    return name


def delete(ctx: CommandContext, name: str) -> None:
    profile = ctx.services.profile
    moa = profile.settings.moa
    if name not in moa.presets:
        raise Refusal("There is no preset {name}.", name=code(name))
    if not (others := [other for other in moa.presets if other != name]):
        raise Refusal("{name} is the only preset. Create another first.", name=code(name))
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


def _interview(ctx: CommandContext) -> tuple[list[str], str]:
    options = [
        menu.label(choice) for choice in menu.offered(ctx.services.profile, ctx.caller) if choice.provider != MOA
    ]
    references: list[str] = []
    while picked := prompts.pick(
        Phrase("Add an adviser by number or as PROVIDER:MODEL, or leave empty to continue:"), options
    ):
        references.append(picked)
    return references, prompts.pick(Phrase("Choose the aggregator:"), options)


def _slot(profile: Profile, text: str, old: Preset | None) -> dict[str, str]:
    provider, model = providers.split(profile, text)
    if provider in ("", MOA) or not model:
        example = code("openrouter:deepseek/deepseek-v4-pro")
        raise Misuse("{text} is not a provider and a model, such as {example}.", text=code(text), example=example)
    same = [s for s in (presets.slots(old).values() if old else ()) if s.model == model and s.reasoning_effort]
    return {"provider": provider, "model": model} | ({"reasoning_effort": same[0].reasoning_effort} if same else {})
