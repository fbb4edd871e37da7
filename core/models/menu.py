"""The models that someone can pick from, and what a name that they type stands for."""

import hashlib

from core.chat.vocabulary import Caller
from core.models import presets, providers
from core.models.model import Choice, ModelError
from core.models.providers import MOA
from core.settings.models import Slot
from core.settings.profiles import Profile
from core.text import code


def label(choice: Choice) -> str:
    return f"{choice.provider}:{choice.model}"


def digest(choice: Choice) -> str:
    """Stands for a choice in a button, which has no room for every name."""
    return hashlib.sha256(label(choice).encode()).hexdigest()[:12]


def offered(profile: Profile, caller: Caller) -> list[Choice]:
    """The default first. A member may have only these; an admin may also name any other."""
    main = providers.main_provider(profile)
    mixtures = [Choice(name, MOA) for name in presets.enabled(profile) if not presets.flaw(profile, name)]
    names = filter(None, dict.fromkeys([main, *providers.usable(profile)]))
    models = [Choice(model, name) for name in names for model in providers.models_of(profile, name)]
    if not caller.is_admin:
        models = [choice for choice in models[:1] if choice.provider == main]
    return list(dict.fromkeys([*models, *mixtures]))


def meant(profile: Profile, name: str, provider: str = "", *, current: str = "") -> Choice:
    """With no provider, the name is looked for among the presets and the listed models, `current`'s first."""
    if not provider:
        provider, name = providers.split(profile, name)
    provider = providers.canonical(profile, provider)
    name = _as_listed(profile, name, provider)
    slot = Slot.model_construct(provider=provider, model=name)
    if preset := name if not provider and name in profile.settings.moa.presets else presets.named_by(profile, slot):
        if not presets.checked(profile, preset).enabled:
            raise ModelError("The preset {name} is disabled.", name=code(preset))
        return Choice(preset, MOA)
    if not provider:
        ranked = [
            p for p in (current, providers.main_provider(profile), *providers.usable(profile)) if p not in ("", MOA)
        ]
        provider = next((p for p in ranked if name in providers.models_of(profile, p)), next(iter(ranked), ""))
    endpoint = providers.resolve(profile, Slot.model_construct(provider=provider, model=name))
    return Choice(endpoint.model, endpoint.provider)


def _as_listed(profile: Profile, typed: str, provider: str) -> str:
    """A phone capitalises a name, and providers take no other case than their own."""
    owners = [provider] if provider else [MOA, providers.main_provider(profile), *providers.usable(profile)]
    listed = [
        name
        for each in owners
        for name in (profile.settings.moa.presets if each == MOA else providers.models_of(profile, each))
    ]
    return typed if typed in listed else next((name for name in listed if name.lower() == typed.lower()), typed)
