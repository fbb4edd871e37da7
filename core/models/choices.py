"""The models that someone can pick from, and what a name that they type stands for."""

import hashlib

from core.base.text import code
from core.models import presets, providers
from core.models.model import ModelChoice, ModelError
from core.models.providers import MOA
from core.platforms.types import Caller
from core.settings.models import ModelConfig
from core.settings.profiles import Profile


def choice_label(choice: ModelChoice) -> str:
    return f"{choice.provider}:{choice.model}"


def choice_digest(choice: ModelChoice) -> str:
    """Stands for a choice in a button, which has no room for every name."""
    return hashlib.sha256(choice_label(choice).encode()).hexdigest()[:12]


def list_choices(profile: Profile, caller: Caller) -> list[ModelChoice]:
    """The default first. A member may have only these; an admin may also name any other."""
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
    """With no provider, the name is looked for among the presets and the listed models, `current`'s first."""
    if not provider:
        provider, name = providers.split_model_name(profile, name)
    provider = providers.canonical_name(profile, provider)
    name = _match_listed_case(profile, name, provider)
    slot = ModelConfig.model_construct(provider=provider, model=name)
    if (
        preset := name
        if not provider and name in profile.settings.moa.presets
        else presets.preset_name_for(profile, slot)
    ):
        if not presets.get_valid_preset(profile, preset).enabled:
            raise ModelError("The preset {name} is disabled.", name=code(preset))
        return ModelChoice(preset, MOA)
    if not provider:
        ranked = [
            p
            for p in (current, providers.main_provider(profile), *providers.list_usable(profile))
            if p not in ("", MOA)
        ]
        provider = next((p for p in ranked if name in providers.list_models(profile, p)), next(iter(ranked), ""))
    endpoint = providers.resolve_endpoint(profile, ModelConfig.model_construct(provider=provider, model=name))
    return ModelChoice(endpoint.model, endpoint.provider)


def _match_listed_case(profile: Profile, typed: str, provider: str) -> str:
    """A phone capitalises a name, and providers take no other case than their own."""
    owners = [provider] if provider else [MOA, providers.main_provider(profile), *providers.list_usable(profile)]
    listed = [
        name
        for each in owners
        for name in (profile.settings.moa.presets if each == MOA else providers.list_models(profile, each))
    ]
    return typed if typed in listed else next((name for name in listed if name.lower() == typed.lower()), typed)
