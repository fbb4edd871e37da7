"""Describes and edits the presets for mixtures of agents."""

import re
from typing import Any

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, code, plain_text
from core.commands.command import CommandContext
from core.models import choices, presets, providers
from core.models.providers import MOA
from core.settings.models import ModelConfig, Preset
from core.settings.profiles import Profile
from gateway.tty import prompts

Changes = dict[str | tuple[str, ...], object]


def describe_preset(profile: Profile, name: str) -> dict[str, Any]:
    preset, flaw = profile.settings.moa.presets[name], presets.find_preset_error(profile, name)
    slots = [] if flaw else list(presets.models_by_key(preset).values())
    labels = [f"{slot.provider}:{slot.model}" for slot in slots]
    lacks = {
        label: plain_text(presets.unusable_reason(profile, slot)) for label, slot in zip(labels, slots, strict=True)
    }
    return {
        "name": name,
        "description": preset.description,
        "default": name == presets.default_preset_name(profile),
        "active": name == profile.settings.moa.active_preset,
        "enabled": preset.enabled,
        "reference_models": labels[:-1],
        "aggregator": labels[-1] if labels else None,
        "problem": plain_text(flaw) if flaw else None,
        "lacking_credentials": [label for label, lack in lacks.items() if lack],
        "remedies": {label: lack for label, lack in lacks.items() if lack},
    }


def configure(ctx: CommandContext, name: str, reference: list[str] | None, aggregator: str) -> str:
    """Returns the preset's name."""
    profile = ctx.services.profile
    name = name or (presets.default_preset_name(profile) if profile.settings.moa.presets else "default")
    old = profile.settings.moa.presets.get(name)
    if old is None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError("A preset name must be up to 64 letters, digits, dots and dashes.")
    if not (reference or aggregator) and prompts.is_interactive():
        reference, aggregator = _ask_for_models(ctx)
    if not (reference and aggregator) and not (old and (reference or aggregator)):
        raise UsageError(
            "Both {reference} and {aggregator} are required.",
            reference=code("--reference"),
            aggregator=code("--aggregator"),
        )
    changes: Changes = {}
    if reference:
        changes["moa", "presets", name, "reference_models"] = [_parse_model(profile, each, old) for each in reference]
    if aggregator:
        changes["moa", "presets", name, "aggregator"] = _parse_model(profile, aggregator, old)
    ctx.services.profiles.edit(profile.name, changes)
    return name


def delete(ctx: CommandContext, name: str) -> None:
    profile = ctx.services.profile
    moa = profile.settings.moa
    if name not in moa.presets:
        raise UserError("There is no preset {name}.", name=code(name))
    if not (others := [other for other in moa.presets if other != name]):
        raise UserError("{name} is the only preset. Create another first.", name=code(name))
    if presets.preset_name_for(profile, ModelConfig.model_construct()) == name:
        raise UserError(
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


def _ask_for_models(ctx: CommandContext) -> tuple[list[str], str]:
    options = [
        choices.choice_label(choice)
        for choice in choices.list_choices(ctx.services.profile, ctx.caller)
        if choice.provider != MOA
    ]
    references: list[str] = []
    while picked := prompts.pick(
        Phrase("Add an adviser by number or as PROVIDER:MODEL, or leave empty to continue:"), options
    ):
        references.append(picked)
    return references, prompts.pick(Phrase("Choose the aggregator:"), options)


def _parse_model(profile: Profile, text: str, old: Preset | None) -> dict[str, str]:
    provider, model = providers.split_model_name(profile, text)
    if provider in ("", MOA) or not model:
        example = code("openrouter:deepseek/deepseek-v4-pro")
        raise UsageError("{text} is not a provider and a model, such as {example}.", text=code(text), example=example)
    same = [s for s in (presets.models_by_key(old).values() if old else ()) if s.model == model and s.reasoning_effort]
    return {"provider": provider, "model": model} | ({"reasoning_effort": same[0].reasoning_effort} if same else {})
