"""Choosing the main model, for `talaria setup` and the web page. A choice is saved only once the model has answered."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.base.text import Phrase
from core.models import presets, providers
from core.services import Services
from core.settings.models import ModelConfig
from core.settings.profiles import Profile
from gateway.config.keys import KeyPath
from gateway.config.profiles import ProfileFiles
from gateway.setup import doctor, local_servers
from gateway.setup.doctor import Finding

Changes = dict[str | KeyPath, object]

_SERVER_KEY = "CUSTOM_API_KEY"


@dataclass(frozen=True)
class ModelEdit:
    """The edits to `config.yaml` and `.env` that select a model."""

    changes: Changes
    variables: dict[str, str]


def is_set(profile: Profile) -> bool:
    """Return whether the settings name a model, and hold what it takes to ask it."""
    main = ModelConfig.model_construct()
    return bool(presets.preset_name_for(profile, main)) or not presets.unusable_reason(profile, main)


def hosted_providers() -> list[str]:
    """Return the providers that need nothing but a key."""
    return [name for name, provider in providers.PROVIDERS.items() if provider.key_variables and provider.base_url]


def key_variable(profile: Profile, provider: str) -> str:
    variables = providers.PROVIDERS[provider].key_variables
    return next(filter(profile.env.get, variables), variables[0])


def clean_secret(variable: str, pasted: str) -> str:
    """People often paste a whole `NAME="value"` line."""
    return pasted.strip().removeprefix(f"{variable}=").strip("'\"")


def hosted_edit(profile: Profile, provider: str, model: str, key: str) -> ModelEdit:
    return ModelEdit(_model_changes(provider, model), {key_variable(profile, provider): key})


def server_edit(base_url: str, model: str, key: str) -> ModelEdit:
    changes = _model_changes(providers.CUSTOM, model)
    changes |= {("model", "base_url"): base_url, ("model", "key_env"): _SERVER_KEY if key else None}
    return ModelEdit(changes, {_SERVER_KEY: key} if key else {})


async def check(services: Services, profile: Profile) -> Sequence[Finding]:
    return await doctor.run_check(doctor.check_model(services, profile, ModelConfig.model_construct()))


async def check_and_save(services: Services, edit: ModelEdit) -> Sequence[Finding]:
    """Ask the model, and save the edit if it answers. A server's context window is saved with it."""
    home = services.home
    profile = ProfileFiles(home, services.environ, services.secrets).preview_edit(home, edit.changes, edit.variables)
    findings = list(await check(services, profile))
    if not has_passed(findings):
        return findings
    model, key, changes = profile.settings.model, edit.variables.get(_SERVER_KEY, ""), dict(edit.changes)
    if model.base_url and (
        window := await local_servers.get_context_window(services.connection_pool, model.base_url, model.default, key)
    ):
        changes["model", "context_length"] = window
        findings.append((None, Phrase("The server gives it a window of {count} tokens.", count=f"{window:,}")))
    services.profiles.edit(home.profile, changes, edit.variables)
    return findings


def has_passed(findings: Sequence[Finding]) -> bool:
    return all(passed is not False for passed, _ in findings)


def _model_changes(provider: str, model: str) -> Changes:
    """Return the edits that select a model. They remove the previous model's settings, which must not apply to it."""
    stale: Changes = {("model", key): None for key in ("base_url", "api_key", "key_env", "api_mode", "context_length")}
    return stale | {("model", "provider"): provider, ("model", "default"): model}
