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
    """Return what `moa list` shows about a preset."""
    preset, error = profile.settings.moa.presets[name], presets.find_preset_error(profile, name)
    models = [] if error else list(presets.models_by_key(preset).values())
    labels = [f"{model.provider}:{model.model}" for model in models]
    reasons = {
        label: plain_text(presets.unusable_reason(profile, model)) for label, model in zip(labels, models, strict=True)
    }
    return {
        "name": name,
        "description": preset.description,
        "default": name == presets.default_preset_name(profile),
        "active": name == profile.settings.moa.active_preset,
        "enabled": preset.enabled,
        "reference_models": labels[:-1],
        "aggregator": labels[-1] if labels else None,
        "problem": plain_text(error) if error else None,
        "lacking_credentials": [label for label, reason in reasons.items() if reason],
        "remedies": {label: reason for label, reason in reasons.items() if reason},
    }


def configure(ctx: CommandContext, name: str, reference: list[str] | None, aggregator: str) -> str:
    """Create or change a preset, and return its name. In a terminal, ask for the models if none are given."""
    profile = ctx.services.profile
    name = name or (presets.default_preset_name(profile) if profile.settings.moa.presets else "default")
    old = profile.settings.moa.presets.get(name)
    if old is None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError("A preset name must be up to 64 letters, digits, dots and dashes.")
    if not (reference or aggregator) and prompts.is_interactive():
        reference, aggregator = _ask_for_models(ctx)
    has_enough = (reference or aggregator) if old else (reference and aggregator)
    if not has_enough:
        raise UsageError(
            "Both {reference} and {aggregator} are required.",
            reference=code("--reference"),
            aggregator=code("--aggregator"),
        )
    changes: Changes = {}
    if reference:
        changes["moa", "presets", name, "reference_models"] = [_parse_model(profile, text, old) for text in reference]
    if aggregator:
        changes["moa", "presets", name, "aggregator"] = _parse_model(profile, aggregator, old)
    ctx.services.profiles.edit(profile.name, changes)
    return name


def delete(ctx: CommandContext, name: str) -> None:
    """Delete a preset, unless it is the only one or is the default model."""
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
    """Parse `PROVIDER:MODEL`. A model that the old preset had keeps its reasoning effort."""
    provider, model = providers.split_model_name(profile, text)
    if provider in ("", MOA) or not model:
        example = code("openrouter:deepseek/deepseek-v4-pro")
        raise UsageError("{text} is not a provider and a model, such as {example}.", text=code(text), example=example)
    entry = {"provider": provider, "model": model}
    old_models = presets.models_by_key(old).values() if old else ()
    for old_model in old_models:
        if old_model.model == model and old_model.reasoning_effort:
            return entry | {"reasoning_effort": old_model.reasoning_effort}
    return entry
