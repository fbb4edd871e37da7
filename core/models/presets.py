"""Looks up and validates mixture presets, and checks the models that a profile's settings name."""

import logging

from core.base.text import Phrase, Text, code
from core.models import providers
from core.models.credentials import CODEX, signed_out_error
from core.models.errors import ModelError
from core.models.providers import MOA
from core.settings.models import MalformedPreset, ModelConfig, Preset
from core.settings.profiles import Profile

log = logging.getLogger(__name__)


def list_enabled(profile: Profile) -> list[str]:
    return [name for name, preset in profile.settings.moa.presets.items() if preset.enabled]


def default_preset_name(profile: Profile) -> str:
    """Return `moa.default_preset` if it exists, and otherwise the first preset, preferring enabled ones."""
    moa = profile.settings.moa
    if not moa.presets:
        raise ModelError("No mixture is set up. Run {command} to create one.", command=code("talaria moa configure"))
    if moa.default_preset in moa.presets:
        return moa.default_preset
    if moa.default_preset:
        log.warning("moa.default_preset names %r, which does not exist, so the first is used.", moa.default_preset)
    return next(iter(list_enabled(profile) or moa.presets))


def preset_name_for(profile: Profile, config: ModelConfig) -> str | None:
    """Return the name of the preset that a model setting selects, or None if it selects a plain model."""
    provider = providers.canonical_name(profile, config.provider)
    if not provider and config.model in list_enabled(profile):
        return config.model
    is_main = providers.main_provider(profile) == MOA
    if provider == MOA or (is_main and providers.follows_main(profile, config)):
        return config.model or (profile.settings.model.default if is_main else "") or default_preset_name(profile)
    return None


def models_by_key(preset: Preset) -> dict[str, ModelConfig]:
    """Return the preset's models by their keys in its settings."""
    references = {f"reference_models.{index}": config for index, config in enumerate(preset.reference_models)}
    return references | {"aggregator": preset.aggregator}


def find_preset_error(profile: Profile, name: str) -> Text | None:
    """Return why a preset is invalid, naming the setting at fault, or None. A missing API key does not count."""
    preset, prefix = profile.settings.moa.presets[name], f"moa.presets.{name}"
    if isinstance(preset, MalformedPreset):
        return Phrase("{key} is invalid: {cause}", key=code(f"{prefix}.{preset.key}".rstrip(".")), cause=preset.cause)
    if not preset.reference_models:
        return Phrase("{key} is missing.", key=code(f"{prefix}.reference_models"))
    for key, config in models_by_key(preset).items():
        for part in ("provider", "model"):
            if not getattr(config, part).strip():
                return Phrase("{key} is missing.", key=code(f"{prefix}.{key}.{part}"))
        if preset_name_for(profile, config):
            return Phrase("{key} is a mixture, and a mixture cannot contain another.", key=code(f"{prefix}.{key}"))
        try:
            providers.provider_of(profile, config)
        except ModelError as error:
            return Phrase("{key} is invalid: {cause}", key=code(f"{prefix}.{key}.provider"), cause=error.text)
    return None


def get_valid_preset(profile: Profile, name: str) -> Preset:
    presets = profile.settings.moa.presets
    if name not in presets:
        default_preset_name(profile)  # raises a more helpful error if there are no presets at all
        raise ModelError("There is no preset {name}. Try: {choices}.", name=code(name), choices=", ".join(presets))
    if cause := find_preset_error(profile, name):
        raise ModelError("{cause}", cause=cause)
    return presets[name]


def unusable_reason(profile: Profile, config: ModelConfig) -> Text:
    """Return why a configured model cannot be used now, such as a missing API key, or "" if it can."""
    try:
        if preset := preset_name_for(profile, config):
            config = get_valid_preset(profile, preset).aggregator
        provider = providers.resolve_endpoint(profile, config).provider
        if provider == CODEX and CODEX not in providers.list_usable(profile):
            return signed_out_error().text
    except ModelError as error:
        return error.text
    return ""


def list_config_errors(profile: Profile) -> list[Text]:
    """Return the errors in a profile's model settings, for `config check` and `doctor`."""
    settings = profile.settings
    configs: dict[str, ModelConfig] = {"model": ModelConfig.model_construct()}
    configs |= {f"fallback_providers.{index}": config for index, config in enumerate(settings.fallback_providers)}
    others = {f"auxiliary.{task}": config for task, config in settings.auxiliary if isinstance(config, ModelConfig)}
    others["delegation"] = settings.delegation
    configs |= {key: config for key, config in others.items() if not providers.follows_main(profile, config)}
    errors: list[Text] = [
        (code(key), ": ", cause) for key, config in configs.items() if (cause := unusable_reason(profile, config))
    ]
    return [*errors, *filter(None, (find_preset_error(profile, name) for name in settings.moa.presets))]
