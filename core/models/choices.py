"""Lists the models that a person can pick from, and resolves a model name that they type."""

import hashlib

from core.base.text import code
from core.models import presets, providers
from core.models.errors import ModelError
from core.models.model import ModelChoice
from core.models.providers import MOA
from core.platforms.types import Caller
from core.settings.models import ModelConfig
from core.settings.profiles import Profile


def choice_label(choice: ModelChoice) -> str:
    return f"{choice.provider}:{choice.model}"


def choice_digest(choice: ModelChoice) -> str:
    """Return a short id for a choice. A button's data is too small for some model names."""
    return hashlib.sha256(choice_label(choice).encode()).hexdigest()[:12]


def list_choices(profile: Profile, caller: Caller) -> list[ModelChoice]:
    """Return the models to offer, the default first. A member may use only these; an admin may name any other."""
    main = providers.main_provider(profile)
    mixtures = [
        ModelChoice(name, MOA) for name in presets.list_enabled(profile) if not presets.find_preset_error(profile, name)
    ]
    names = filter(None, dict.fromkeys([main, *providers.list_usable(profile)]))
    models = [ModelChoice(model, name) for name in names for model in providers.list_models(profile, name)]
    if not caller.is_admin:
        models = [choice for choice in models[:1] if choice.provider == main]
    return list(dict.fromkeys([*models, *mixtures]))


def resolve_choice(profile: Profile, name: str, provider: str = "", *, current: str = "") -> ModelChoice:
    """Return the model or mixture preset that a typed name means.

    With no provider, the name is looked up among the presets and then among each provider's models, starting with the
    `current` provider.
    """
    if not provider:
        provider, name = providers.split_model_name(profile, name)
    provider = providers.canonical_name(profile, provider)
    name = _match_listed_case(profile, name, provider)
    if not provider and name in profile.settings.moa.presets:
        preset: str | None = name
    else:
        preset = presets.preset_name_for(profile, ModelConfig.model_construct(provider=provider, model=name))
    if preset:
        if not presets.get_valid_preset(profile, preset).enabled:
            raise ModelError("The preset {name} is disabled.", name=code(preset))
        return ModelChoice(preset, MOA)
    provider = provider or _provider_for_model(profile, name, current)
    endpoint = providers.resolve_endpoint(profile, ModelConfig.model_construct(provider=provider, model=name))
    return ModelChoice(endpoint.model, endpoint.provider)


def _provider_for_model(profile: Profile, model: str, current: str) -> str:
    """Return the first provider that lists the model, or else the most preferred one."""
    preferred = (current, providers.main_provider(profile), *providers.list_usable(profile))
    candidates = [provider for provider in preferred if provider not in ("", MOA)]
    for provider in candidates:
        if model in providers.list_models(profile, provider):
            return provider
    return candidates[0] if candidates else ""


def _match_listed_case(profile: Profile, typed: str, provider: str) -> str:
    """Correct the case of a typed name. Phones capitalise words, and providers' model names are case-sensitive."""
    candidates = [provider] if provider else [MOA, providers.main_provider(profile), *providers.list_usable(profile)]
    listed = [
        name
        for candidate in candidates
        for name in (profile.settings.moa.presets if candidate == MOA else providers.list_models(profile, candidate))
    ]
    return typed if typed in listed else next((name for name in listed if name.lower() == typed.lower()), typed)
