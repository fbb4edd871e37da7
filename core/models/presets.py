"""Finding a mixture's preset by name, and saying what is wrong with one."""

import logging

from core.base.text import Phrase, Text, code
from core.models import providers
from core.models.credentials import CODEX, signed_out_error
from core.models.model import ModelError
from core.models.providers import MOA
from core.settings.models import MalformedPreset, ModelConfig, Preset
from core.settings.profiles import Profile

log = logging.getLogger(__name__)


def list_enabled(profile: Profile) -> list[str]:
    return [name for name, preset in profile.settings.moa.presets.items() if preset.enabled]


def default_preset_name(profile: Profile) -> str:
    moa = profile.settings.moa
    if not moa.presets:
        raise ModelError("No mixture is set up. Run {command} to create one.", command=code("talaria moa configure"))
    if moa.default_preset in moa.presets:
        return moa.default_preset
    if moa.default_preset:
        log.warning("moa.default_preset names %r, which does not exist, so the first is used.", moa.default_preset)
    return next(iter(list_enabled(profile) or moa.presets))


def preset_name_for(profile: Profile, group: ModelConfig) -> str | None:
    """The preset that a slot stands for, if it is not a plain model."""
    provider = providers.canonical_name(profile, group.provider)
    if not provider and group.model in list_enabled(profile):
        return group.model
    is_main = providers.main_provider(profile) == MOA
    if provider == MOA or (is_main and providers.follows_main(profile, group)):
        return group.model or (profile.settings.model.default if is_main else "") or default_preset_name(profile)
    return None


def models_by_key(preset: Preset) -> dict[str, ModelConfig]:
    """By key."""
    references = {f"reference_models.{index}": slot for index, slot in enumerate(preset.reference_models)}
    return references | {"aggregator": preset.aggregator}


def find_preset_error(profile: Profile, name: str) -> Text | None:
    """Why this preset is unusable, with the key at fault. A provider's missing key is no flaw of the preset."""
    preset, prefix = profile.settings.moa.presets[name], f"moa.presets.{name}"
    if isinstance(preset, MalformedPreset):
        return Phrase("{key} is invalid: {cause}", key=code(f"{prefix}.{preset.key}".rstrip(".")), cause=preset.cause)
    if not preset.reference_models:
        return Phrase("{key} is missing.", key=code(f"{prefix}.reference_models"))
    for key, slot in models_by_key(preset).items():
        for part in ("provider", "model"):
            if not getattr(slot, part).strip():
                return Phrase("{key} is missing.", key=code(f"{prefix}.{key}.{part}"))
        if preset_name_for(profile, slot):
            return Phrase("{key} is a mixture, and a mixture cannot contain another.", key=code(f"{prefix}.{key}"))
        try:
            providers.provider_of(profile, slot)
        except ModelError as error:
            return Phrase("{key} is invalid: {cause}", key=code(f"{prefix}.{key}.provider"), cause=error.text)
    return None


def get_valid_preset(profile: Profile, name: str) -> Preset:
    presets = profile.settings.moa.presets
    if name not in presets:
        default_preset_name(profile)  # if there are none at all, that is the thing to say
        raise ModelError("There is no preset {name}. Try: {choices}.", name=code(name), choices=", ".join(presets))
    if cause := find_preset_error(profile, name):
        raise ModelError("{cause}", cause=cause)
    return presets[name]


def unusable_reason(profile: Profile, group: ModelConfig) -> Text:
    """Why this slot cannot be used now, such as a missing key; empty if it can."""
    try:
        if preset := preset_name_for(profile, group):
            group = get_valid_preset(profile, preset).aggregator
        provider = providers.resolve_endpoint(profile, group).provider
        if provider == CODEX and CODEX not in providers.list_usable(profile):
            return signed_out_error().text
    except ModelError as error:
        return error.text
    return ""


def list_config_errors(profile: Profile) -> list[Text]:
    """What is wrong in a profile's choice of models, for `config check` and `doctor`."""
    settings = profile.settings
    slots: dict[str, ModelConfig] = {"model": ModelConfig.model_construct()}
    slots |= {f"fallback_providers.{index}": slot for index, slot in enumerate(settings.fallback_providers)}
    others = {f"auxiliary.{task}": slot for task, slot in settings.auxiliary if isinstance(slot, ModelConfig)}
    others["delegation"] = settings.delegation
    slots |= {key: slot for key, slot in others.items() if not providers.follows_main(profile, slot)}
    found: list[Text] = [
        (code(key), ": ", cause) for key, slot in slots.items() if (cause := unusable_reason(profile, slot))
    ]
    return [*found, *filter(None, (find_preset_error(profile, name) for name in settings.moa.presets))]
